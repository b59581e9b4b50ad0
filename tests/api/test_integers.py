"""`5.0` is an integer where one is due, and stays `5.0` in what the model reads."""

import json
from dataclasses import replace

import pytest
from llguidance import LLMatcher

from ayaserver.api.body import parse_body
from ayaserver.api.formats import CHAT, COMPLETIONS, PREDICT
from ayaserver.errors import RequestError
from ayaserver.text.decoding import Detokenizer
from tests.support.dialects import QUESTION, tool
from tests.support.jobs import job_for

SHARED = {
    "n": 1, "max_tokens": 5, "max_completion_tokens": 5, "min_tokens": 2, "top_k": 3, "seed": 4,
    "stop_token_ids": [7, 8], "truncate_prompt_tokens": 4000, "priority": -1,
}  # fmt: skip


@pytest.fixture
def job(model):
    roomy = replace(model, max_model_len=4096)
    return lambda kind, body: job_for(roomy, parse_body(json.dumps(body).encode()), kind)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (COMPLETIONS, {"prompt": [5, 6], "logprobs": 1}),
        (COMPLETIONS, {"prompt": [[5, 6], "a", [7]]}),
        (PREDICT, {"prompt": "a", "result_length": 5}),
        (CHAT, {"messages": QUESTION, "logprobs": True, "top_logprobs": 2}),
    ],
)
def test_every_integer_may_have_a_point(job, kind, fields):
    with_points = json.loads(json.dumps(SHARED | fields), parse_int=float)
    assert repr(job(kind, with_points)) == repr(job(kind, SHARED | fields))


@pytest.mark.parametrize("fields", [{"n": 1.5}, {"prompt": [[5, 6.5]]}, {"seed": 2.0**53}])
def test_a_fraction_or_a_rounded_number_is_no_integer(job, fields):
    with pytest.raises(RequestError, match="got float"):
        job(COMPLETIONS, {"prompt": "a"} | fields)


def test_the_model_reads_numbers_as_they_were_written(job, model):
    call = {"id": "1", "function": {"name": "scale", "arguments": '{"by": 3.0}'}}
    history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "6"}]
    body = {"messages": QUESTION + history, "tools": [tool("scale", by={"default": 2.0})]}
    [(prompt, _)] = job(CHAT, body).sequences
    text, _ = Detokenizer(model.tokenizer.vocabulary, False).decode(prompt.token_ids)
    assert '{"default": 2.0}' in text and '{"by": 3.0}' in text


def test_a_schemas_counts_may_have_a_point(job):
    schema = {"type": "array", "maxItems": 2.0, "items": {"minLength": 1.0, "default": 2.0}}
    [(_, answer)] = job(COMPLETIONS, {"prompt": "a", "guided_json": schema}).sequences
    body = {"messages": QUESTION, "tools": [tool("a", b=schema)], "tool_choice": "required"}
    [(_, call)] = job(CHAT, body).sequences
    assert '"default":2.0' in answer.json_schema
    for grammar in (LLMatcher.grammar_from_json_schema(answer.json_schema), call.grammar):
        assert LLMatcher.validate_grammar(grammar) == ""
