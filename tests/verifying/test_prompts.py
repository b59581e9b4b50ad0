import pytest
from tokenizers import Tokenizer, models

from ayaserver.verifying.prompts import TEXTS, prompt


@pytest.mark.parametrize("language", TEXTS)
def test_a_prompt_has_its_length_even_if_the_tokenizer_drops_its_script(language):
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "c": 2}, []))
    ids = prompt(tokenizer, language, 30)
    assert len(ids) == 30 and set(ids) <= {0, 1, 2}
