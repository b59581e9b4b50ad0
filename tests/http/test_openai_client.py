"""The official client, with a model that writes real text."""

from typing import Literal

import openai
import pydantic
import pytest

# The client marks the completions route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

GREEDY = {"model": "tiny", "temperature": 0, "max_tokens": 16}
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome", "Oslo"]
    in_europe: bool


def test_completion_whole_and_streamed(smollm2):
    create, fields = smollm2.openai.completions.create, GREEDY | {"prompt": "1, 2, 3,", "stop": "7"}
    [choice] = create(**fields).choices
    assert (choice.text, choice.finish_reason) == (" 4, 5, 6, ", "stop")
    assert "".join(chunk.choices[0].text for chunk in create(**fields, stream=True)) == choice.text


def test_chat_whole_and_streamed(smollm2):
    chats, fields = smollm2.openai.chat.completions, GREEDY | {"messages": FRANCE, "logprobs": True}
    whole = chats.create(**fields)
    with chats.stream(**fields, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for reply in (whole, streamed):
        [choice] = reply.choices
        assert choice.message.content == "The capital of France is Paris."
        assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
        assert len(choice.logprobs.content) == reply.usage.completion_tokens == 8


def test_parse(smollm2):
    reply = smollm2.openai.chat.completions.parse(
        **GREEDY | {"max_tokens": 40}, messages=FRANCE, response_format=Capital
    )
    assert reply.choices[0].message.parsed.city == "Paris"


def test_characters_that_span_tokens_are_streamed_whole(smollm2):
    chunks = smollm2.openai.completions.create(**GREEDY, prompt="नमस्ते 🙂 " * 5, stream=True)
    texts = [chunk.choices[0].text for chunk in chunks]
    assert "नमस्ते 🙂" in "".join(texts)
    assert "" in texts
    assert "\ufffd" not in "".join(texts[:-1])


def test_refusals_become_the_clients_exceptions(smollm2):
    with pytest.raises(openai.NotFoundError, match="tiny"):
        smollm2.openai.completions.create(model="other", prompt=".")
    with pytest.raises(openai.BadRequestError) as refusal:
        smollm2.openai.completions.create(**GREEDY, prompt=".", suffix="end", stream=True)
    assert (refusal.value.param, refusal.value.code) == ("suffix", "unsupported_parameter")
