"""Tool calls through the `openai` client, on both backends."""

import json

import jsonschema
import pytest

from tests.support.checkpoints import EOS, MARKERS, make_tokenizer
from tests.support.dialects import QUESTION, TIME, WEATHER, tool

NAMED = {"type": "function", "function": {"name": "weather"}}


def test_even_a_random_model_makes_calls_that_fit(api):
    tools = [WEATHER, TIME, tool("say", word={"const": MARKERS[0]})]
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
    fields = {"tool_choice": "required", "parallel_tool_calls": False, "n": 8, "seed": 0}
    for choice in api.whole(messages=QUESTION, tools=tools, max_tokens=200, **fields)["choices"]:
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        [function] = [call["function"] for call in choice["message"]["tool_calls"]]
        jsonschema.validate(json.loads(function["arguments"]), schemas[function["name"]])


def test_a_streamed_call_and_its_result_make_a_round_trip(api):
    chat = {"model": "tiny", "tools": [WEATHER], "max_tokens": 100, "seed": 0}
    completions = api.openai.chat.completions
    with completions.stream(messages=QUESTION, tool_choice=NAMED, **chat) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    assert json.loads(call.function.arguments)["city"] in ("Paris", "東京")

    def prompt_tokens(result):
        messages = [
            *QUESTION,
            message,
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
        return completions.create(messages=messages, **chat | {"max_tokens": 1}).usage.prompt_tokens

    assert prompt_tokens(MARKERS[0]) == prompt_tokens("") + len(MARKERS[0])


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_that_cannot_be_enforced_gets_a_400(api, stream):
    tools = [tool("weather", days={"type": "array", "contains": {}})]
    reply = api.post(messages=QUESTION, tools=tools, tool_choice=NAMED, stream=stream)
    error = reply.json()["error"]
    assert (reply.status_code, error["param"], error["code"]) == (400, "tools", "invalid_schema")
    assert "tool 'weather', 'contains' in the property 'days'" in error["message"]


def test_a_variable_that_the_template_does_not_read_is_named_in_a_header(api):
    reply = api.post(messages=QUESTION, max_tokens=1, chat_template_kwargs={"mood": "calm"})
    assert reply.headers["x-ignored-fields"] == "chat_template_kwargs.mood"


THINKING = {
    "messages": [*QUESTION, {"role": "assistant", "content": "<think>Hm"}],
    "continue_final_message": True,
}


@pytest.mark.parametrize("budget", [0, 5])
def test_a_call_follows_thinking_that_has_spent_its_budget(api, budget):
    fields = {"tools": [WEATHER], "tool_choice": NAMED, "thinking_token_budget": budget}
    for choice in api.whole(max_tokens=200, n=2, seed=0, **THINKING, **fields)["choices"]:
        assert bool(budget) == (0 < len(choice["message"].get("reasoning", "")) <= budget)
        [call] = choice["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"])["city"] in ("Paris", "東京")
    api.wait_until_idle()


def test_a_strict_tool_leaves_the_text_free(api):
    strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
    fields = {"messages": QUESTION, "tools": [strict], "max_tokens": 3}
    letter, end = make_tokenizer().convert_tokens_to_ids(["a", EOS])
    for token, answer in ((letter, ("aaa", "length")), (end, ("", "stop"))):
        choice = api.choice(logit_bias={token: 100}, **fields)
        assert (choice["message"]["content"], choice["finish_reason"]) == answer


def test_the_backends_refusal_names_the_tool(api):
    tools = [TIME, tool("weather", days={"oneOf": [{"type": "integer"}, {"type": "number"}]})]
    reply = api.post(tools=tools, tool_choice="required", stream=True, **THINKING)
    assert reply.status_code == 400
    assert "the tool 'weather', 'oneOf' in the property 'days'" in reply.json()["error"]["message"]
