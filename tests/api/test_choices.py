"""From a backend's tokens to a choice's text, with tokenizers that alter the text."""

import asyncio
from types import SimpleNamespace

import pytest

from ayaserver.api.choices import Choice
from ayaserver.api.prepare.served import ServedModel
from ayaserver.contract import Logprobs, Output
from ayaserver.metrics import Metrics
from ayaserver.text.tokenizer import Tokenizer
from tests.support.jobs import job_for
from tests.text.conftest import cohere_like, sentencepiece_like

CHAT = [{"role": "user", "content": "b"}]
A, B = sentencepiece_like().convert_tokens_to_ids(["▁a", "b"])


def answer(pretrained, token_ids, adapters_own=None, **fields):
    """The one delta of a choice whose backend answers `token_ids`."""
    tokenizer = Tokenizer(pretrained)
    if adapters_own:
        tokenizer.of_adapters[""] = Tokenizer(adapters_own)
    model = ServedModel(
        tokenizer=tokenizer,
        vocab_size=300,
        max_model_len=64,
        eos_token_ids=(),
        reads_predictions=False,
    )
    choice = Choice(job_for(model, fields), 0)

    async def generate(request_id, prompt, sampling):
        scores = [Logprobs(-1.0, [])] * (len(prompt) - 1)
        yield Output(token_ids=token_ids, prompt_logprobs=scores, finish_reason="length")

    async def run():
        deltas = choice.run(SimpleNamespace(generate=generate), "id", Metrics("tiny"), 0)
        return [delta async for delta in deltas]

    [delta] = asyncio.run(run())
    return delta


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"prompt": "b"}, " a a"),
        ({"prompt": "b", "echo": True, "logprobs": 0}, "b a a"),
        ({"prompt": [A, B], "echo": True}, "ab a a"),
        ({"messages": CHAT}, "a a"),
        ({"messages": CHAT, "continue_final_message": True}, " a a"),
    ],
)
def test_sentencepieces_first_space_is_dropped_only_where_a_text_starts(fields, text):
    assert answer(sentencepiece_like(), [A, A], **fields).text == text


def test_a_byte_level_answer_keeps_its_first_space():
    cohere = cohere_like()
    assert answer(cohere, cohere.encode(" a")[1:], messages=CHAT).text == " a"


def test_bos_takes_no_room_in_a_prompt_that_the_tokenizer_normalises():
    delta = answer(cohere_like(), [], prompt="Cafe\u0301", echo=True, logprobs=0)
    assert delta.text == "Cafe\u0301"
    assert [entry.offset for entry in delta.scored] == [0, 0, 1, 2, 3, 3]


def test_the_markers_of_an_adapters_own_template_stay_out_of_its_answer():
    base, tuned = sentencepiece_like(), sentencepiece_like()
    for each in (base, tuned):
        each.add_tokens(["<end_of_turn>"])
    tuned.chat_template = "{{ messages[0].content }}<end_of_turn>"
    token_ids = [B, base.convert_tokens_to_ids("<end_of_turn>")]
    assert answer(base, token_ids, messages=CHAT).text == "b<end_of_turn>"
    assert answer(base, token_ids, tuned, messages=CHAT).text == "b"
