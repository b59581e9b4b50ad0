from hypothesis import example, given
from hypothesis import strategies as st

from ayaserver.text.decoding import Detokenizer, Vocabulary
from tests.support.checkpoints import MARKERS


def decode(pretrained, token_ids, skip_special=True):
    return Detokenizer(Vocabulary(pretrained.backend_tokenizer), skip_special).decode(token_ids)


@given(text=st.text())
@example(text="مرحبا 你好 नमस्ते Привет שלום 한국어 👩‍👩‍👧 \ufffd a  b .")
def test_any_script_comes_back_a_whole_character_at_a_time(pretrained, text):
    token_ids = pretrained.encode("a" + text, add_special_tokens=False)
    decoder = Detokenizer(Vocabulary(pretrained.backend_tokenizer), skip_special=False)
    streamed = "".join(map(decoder.add, token_ids))
    assert streamed.removeprefix(" ") == pretrained.backend_tokenizer.decode(token_ids, False)
    assert decoder.flush() == ""


@given(token_ids=st.lists(st.integers(0, 299), max_size=40), skip_special=st.booleans())
def test_broken_bytes_and_ids_beyond_the_tokenizer_decode_as_in_one_piece(
    cohere, token_ids, skip_special
):
    assert len(cohere) < 299
    text, _ = decode(cohere, token_ids, skip_special)
    markers = cohere.convert_tokens_to_ids(MARKERS) if skip_special else []
    kept = [token for token in token_ids if token not in markers]
    assert text == cohere.backend_tokenizer.decode(kept, skip_special)


def test_an_unfinished_character_is_replaced_at_the_end(cohere):
    assert decode(cohere, cohere.encode("a語")[:-1]) == ("a\ufffd", [0, 0, 1, 1])


def test_a_continuation_keeps_its_leading_space(pretrained):
    token_ids = pretrained.encode("b a", add_special_tokens=False)
    prompt = pretrained.encode("b", add_special_tokens=False)
    assert decode(pretrained, token_ids[len(prompt) :])[0] == " a"


def test_every_token_has_a_label_of_its_own(cohere):
    vocabulary = Vocabulary(cohere.backend_tokenizer)
    assert len({vocabulary.printable(token) for token in range(300)}) == 300
    assert [vocabulary.printable(token) for token in [*cohere.encode("aé"), 299]] == [
        "<BOS_TOKEN>",
        "a",
        "bytes:\\xc3",
        "bytes:\\xa9",
        "token_id:299",
    ]
