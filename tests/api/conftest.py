import pytest

from ayaserver.api.prepare.served import ServedModel
from ayaserver.text.tokenizer import Tokenizer
from tests.support.checkpoints import make_tokenizer


@pytest.fixture(scope="session")
def model():
    return ServedModel(
        tokenizer=Tokenizer(make_tokenizer()),
        vocab_size=300,
        max_model_len=64,
        eos_token_ids=(2,),
        reads_predictions=False,
    )
