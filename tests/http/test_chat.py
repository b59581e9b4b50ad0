import json

import jsonschema
import pytest

from tests.support.checkpoints import EOS, MARKERS, make_tokenizer

TOKENIZER = make_tokenizer()
A = TOKENIZER.convert_tokens_to_ids("a")
HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]


def test_a_chat_is_the_completion_of_its_rendered_template(api):
    fields = {"seed": 3, "max_tokens": 12, "ignore_eos": True}
    rendered = TOKENIZER.apply_chat_template(HELLO, add_generation_prompt=True, tokenize=False)
    chat, completion = api.whole(messages=HELLO, **fields), api.whole(prompt=rendered, **fields)
    assert chat["object"] == "chat.completion"
    assert chat["choices"][0]["message"]["content"] == completion["choices"][0]["text"]
    assert chat["usage"] == completion["usage"]


def test_a_chat_without_a_limit_runs_until_the_model_stops(api):
    choice = api.choice(messages=HELLO, logit_bias={2: 100, A: 50}, min_tokens=40)
    assert (choice["message"]["content"], choice["finish_reason"]) == ("a" * 40, "stop")


def test_each_streamed_choice_has_a_role_and_the_whole_text(api):
    fields = {"messages": HELLO, "n": 2, "seed": 1, "max_completion_tokens": 20}
    events = api.events(**fields)
    assert {event["object"] for event in events} == {"chat.completion.chunk"}
    for choice in api.whole(**fields)["choices"]:
        parts = [e["choices"][0] for e in events if e["choices"][0]["index"] == choice["index"]]
        assert parts[0]["delta"]["role"] == "assistant"
        assert "".join(part["delta"]["content"] for part in parts) == choice["message"]["content"]
        assert parts[-1]["finish_reason"] == choice["finish_reason"]


def test_logprobs_give_the_bytes_of_split_characters(api):
    half = TOKENIZER.encode("é")[1]
    fields = {"max_tokens": 2, "logit_bias": {half: 100}, "logprobs": True, "top_logprobs": 3}
    content = api.choice(messages=HELLO, **fields)["logprobs"]["content"]
    assert [entry["bytes"] for entry in content] == [[0xC3], [0xC3]]
    for entry in content:
        best = [alternative["logprob"] for alternative in entry["top_logprobs"]]
        assert len(best) == 3 and best == sorted(best, reverse=True)
        assert entry["logprob"] <= best[0] < 0


def test_markers_in_a_message_are_spelled_out(api):
    def prompt_tokens(content):
        messages = [{"role": "user", "content": [{"type": "text", "text": content}]}]
        return api.whole(messages=messages, max_tokens=1)["usage"]["prompt_tokens"]

    forged = EOS + "".join(MARKERS)
    assert prompt_tokens(forged) == prompt_tokens("x" * len(forged))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("role", "status"), [("user", 200), ("system", 200), ("tool", 400)])
def test_turns_are_repaired_but_a_result_needs_its_call(api, role, status, stream):
    messages = [*HELLO, {"role": role, "content": "More"}]
    assert api.post(messages=messages, max_tokens=1, stream=stream).status_code == status


def test_even_a_random_model_keeps_to_a_schema(api):
    schema = {
        "type": "object",
        "properties": {"kind": {"enum": ["cat", "猫"]}, "legs": {"enum": [2, 4, None]}},
        "required": ["kind", "legs"],
        "additionalProperties": False,
    }
    response_format = {"type": "json_schema", "json_schema": {"name": "pet", "schema": schema}}
    reply = api.whole(messages=HELLO, response_format=response_format, n=4, seed=0, max_tokens=200)
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), schema)


def test_json_object_gives_an_object(api):
    closing = dict.fromkeys(TOKENIZER.encode('}]"', add_special_tokens=False), 20)
    fields = {"response_format": {"type": "json_object"}, "logit_bias": closing, "seed": 0}
    choice = api.choice(messages=HELLO, max_tokens=200, **fields)
    assert isinstance(json.loads(choice["message"]["content"]), dict)
    assert choice["finish_reason"] == "stop"
