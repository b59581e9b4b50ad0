"""From a request with tools to its reply, with a scripted backend that obeys the real grammar."""

import json
import threading

import jsonschema
import pytest

from ayaserver.contract import Output
from ayaserver.errors import RequestError
from ayaserver.text.chat import ChatTemplate
from tests.support.dialects import QUESTION, TIME, WEATHER, round_trip, tool
from tests.support.scripted import BY_NAME, NAMED, PARIS, OffGrammarError, Scripted, written

each_dialect = pytest.mark.parametrize("dialect", BY_NAME)


@each_dialect
@pytest.mark.parametrize("stream", [False, True])
def test_a_round_trip(dialect, stream):
    model = Scripted(dialect, "Wait. " + written(dialect, "weather"), "It rains.")
    assert model.ask(stream) == ("Wait.", "", [PARIS], "tool_calls")
    [call] = model.calls
    assert call["type"] == "function" and call.get("index") == (0 if stream else None)
    assert "Gives the weather." in model.prompts[0]

    history = round_trip(call_id=call["id"], result="Drizzle")
    assert model.ask(stream, messages=history) == ("It rains.", "", [], "stop")
    assert '{"city": "東京"}' in model.prompts[1] and "Drizzle" in model.prompts[1]


def test_a_message_of_calls_alone_has_no_content():
    reply = json.loads(Scripted("hermes", written("hermes", "time")).send())
    assert reply["choices"][0]["message"]["content"] is None


@each_dialect
@pytest.mark.parametrize(
    ("fields", "names", "most"),
    [
        ({"tool_choice": "required"}, {"weather", "time", 'a"\\語'}, None),
        ({"tool_choice": "required", "parallel_tool_calls": False}, None, 1),
        ({"tool_choice": NAMED}, {"weather"}, 1),
    ],
)
def test_random_tokens_make_calls_that_fit(dialect, fields, names, most):
    referring = tool('a"\\語', size={"$ref": "#/$defs/size"})
    referring["function"]["parameters"]["$defs"] = {"size": {"enum": [1, "<tool_call>}", None]}}
    bare = {"type": "function", "function": {"name": "time", "parameters": None}}
    tools = [WEATHER, bare, referring]
    schemas = {t["function"]["name"]: t["function"]["parameters"] or {"const": {}} for t in tools}
    model, answers = Scripted(dialect), []
    for number in range(10):
        text, _, calls, reason = model.ask(
            number % 2 == 1, tools=tools, reasoning_effort="none", **fields
        )
        assert (text, reason) == ("", "tool_calls")
        for call in calls:
            jsonschema.validate(json.loads(call["arguments"]), schemas[call["name"]])
        answers.append([call["name"] for call in calls])
    assert names in (None, {name for answer in answers for name in answer})
    assert (max(map(len, answers)) == 1) == (most == 1 or dialect == "llama")


@each_dialect
def test_a_json_answer_may_be_a_call_instead(dialect):
    schema = {"type": "json_schema", "json_schema": {"schema": WEATHER["function"]["parameters"]}}
    model = Scripted(dialect, written(dialect, "weather"), '{"city": "Paris"}', "Paris")
    assert model.ask(response_format=schema) == ("", "", [PARIS], "tool_calls")
    assert model.ask(response_format=schema) == ('{"city": "Paris"}', "", [], "stop")
    with pytest.raises(OffGrammarError):
        model.ask(response_format=schema)


def test_a_json_answer_is_not_taken_for_llamas_bare_call():
    model = Scripted("llama", *['{"name": "time"}'] * 2)
    assert model.ask()[3] == "tool_calls"
    assert model.ask(response_format={"type": "json_object"})[::3] == ('{"name": "time"}', "stop")


@each_dialect
def test_a_call_cut_short_comes_back_as_text(dialect):
    text, _, calls, reason = Scripted(dialect, written(dialect, "weather")).ask(
        tool_choice=NAMED, max_tokens=24
    )
    assert (calls, reason) == ([], "length")
    assert text.startswith(BY_NAME[dialect].before)


def test_without_parallel_calls_the_first_ends_the_answer():
    model = Scripted("hermes", *[written("hermes", "weather", "time")] * 2)
    assert len(model.ask()[2]) == 2
    assert model.ask(parallel_tool_calls=False) == ("", "", [PARIS], "tool_calls")


@each_dialect
def test_a_call_that_ends_the_answer_inside_a_run_of_tokens_ends_it_there(dialect):
    class AllAtOnce(Scripted):
        async def generate(self, *arguments):
            tokens = [output.token_ids[0] async for output in super().generate(*arguments)]
            yield Output(token_ids=tokens, finish_reason="stop", cached_tokens=3)

    said = "Wait. " + written(dialect, "weather", "time")
    models = [kind(dialect, said) for kind in (Scripted, AllAtOnce)]
    expected, found = (json.loads(model.send(parallel_tool_calls=False)) for model in models)
    assert found["usage"] == expected["usage"]
    assert AllAtOnce(dialect, said).ask(parallel_tool_calls=False)[2:] == ([PARIS], "tool_calls")


@each_dialect
def test_none_reads_no_call_and_keeps_the_history(dialect):
    model = Scripted(dialect, '{"name": "time"}')
    assert model.ask(tool_choice="none", messages=round_trip())[::2] == ('{"name": "time"}', [])
    assert "Rain" in model.prompts[0]


@pytest.mark.parametrize("stream", [False, True])
def test_command_r_answers_after_it_declines_the_tools(stream):
    declined = written("command_r", "directly-answer")
    model = Scripted("command_r", declined, "It rains.", declined, "It rains.", declined)
    assert model.ask(stream, messages=round_trip()) == ("It rains.", "", [], "stop")
    assert ["Action:" in prompt for prompt in model.prompts] == [True, False]
    assert "Rain" in model.prompts[1]
    assert model.ask(stream, max_tokens=len(declined) + 3) == ("It", "", [], "length")
    assert model.ask(stream, max_tokens=len(declined) + 1) == ("", "", [], "length")


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning(stream):
    said = "<think>Hm.</think>Yes."
    model = Scripted("hermes", said, said, "Hm.</think>Yes.", reasoning_parser="auto")
    assert model.ask(stream, tools=[]) == ("Yes.", "Hm.", [], "stop")
    assert model.ask(stream, include_reasoning=False) == ("Yes.", "", [], "stop")
    opened = {"chat_template_kwargs": {"enable_thinking": True}}
    assert model.ask(stream, **opened) == ("Yes.", "Hm.", [], "stop")
    assert Scripted("hermes", said).ask(stream) == (said, "", [], "stop")


@pytest.mark.parametrize(
    ("strict", "fields", "ignored"),
    [
        (True, {}, []),
        (False, {}, []),
        (True, {"tool_choice": "none"}, []),
        (True, {"tool_choice": "required"}, []),
        (True, {"response_format": {"type": "json_object"}}, []),
        (False, {"guided_choice": ["Yes."]}, ["tools"]),
    ],
)
def test_a_tool_that_the_grammar_neglects_is_reported(strict, fields, ignored):
    model = Scripted("hermes", "Yes." if ignored else written("hermes", "time"))
    model.send(tools=[TIME | {"function": TIME["function"] | {"strict": strict}}], **fields)
    assert model.record.ignored == ignored


def test_a_variable_that_the_template_does_not_read_is_reported():
    model = Scripted("hermes", "Yes.")
    model.ask(chat_template_kwargs={"mood": "calm", "colour": "red"})
    assert "calm" in model.prompts[0]
    assert model.record.ignored == ["chat_template_kwargs.colour"]
    model.answers = ["Yes."]
    model.ask(chat_template_kwargs={"think": True})  # a word of its text, and not of its code
    assert model.record.ignored == ["chat_template_kwargs.think"]


@pytest.mark.parametrize(
    ("fields", "thread"),
    [
        ({"tools": []}, "MainThread"),
        ({}, "ordinary"),
        ({"messages": round_trip() + round_trip()[2:] * 16}, "large-bodies"),
    ],
)
def test_slow_rendering_is_kept_off_the_event_loop(fields, thread, monkeypatch):
    model, threads, encode = Scripted("hermes", "Yes."), [], ChatTemplate.encode

    def watched(*arguments, **options):
        threads.append(threading.current_thread().name.partition("_")[0])
        return encode(*arguments, **options)

    monkeypatch.setattr(ChatTemplate, "encode", watched)
    model.send(**fields)
    assert threads == [thread]


def with_parameters(parameters):
    return [{"type": "function", "function": {"name": "a", "parameters": parameters}}]


def with_arguments(arguments):
    call = {"id": "1", "function": {"name": "a", "arguments": arguments}}
    return [*QUESTION, {"role": "assistant", "tool_calls": [call]}]


REQUIRED = {"tool_choice": "required"}
LARGE_TOOLS = [tool(name, b={"title": "c" * 60_000}) for name in "vwxyz"]


@pytest.mark.parametrize(
    ("fields", "param", "says"),
    [
        ({"tools": [{}]}, "tools[0]", "missing required field type"),
        ({"tools": [WEATHER | {"type": "custom"}]}, "tools[0].type", "expected function"),
        ({"tools": [TIME, TIME]}, "tools[1].function.name", "another tool is named 'time'"),
        ({"tools": [TIME] * 129}, "tools", "128, got 129"),
        ({"tools": with_parameters({"type": "array"})}, "tools[0].function.parameters.type", "obj"),
        ({"tools": with_parameters({"x-guidance": {}}), **REQUIRED}, "tools", "x-guidance"),
        ({"tools": [tool("a", b={"maxItems": 10**9})], **REQUIRED}, "tools", "limit is 10000"),
        ({"tools": LARGE_TOOLS, **REQUIRED}, "tools", "limit is 262144"),
        ({"guided_choice": ["a"], **REQUIRED}, "tool_choice", "'guided_choice' bars"),
        ({"tools": [], **REQUIRED}, "tool_choice", "there are no 'tools'"),
        ({"tools": [TIME], "tool_choice": NAMED}, "tool_choice", "is named 'weather'"),
        ({"tool_choice": "weather"}, "tool_choice", "expected none, auto, required or"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice.type", "expected none"),
        ({"min_tokens": 5, **REQUIRED}, "min_tokens", "ends with its last call"),
        ({"messages": round_trip()[2:] * 513}, "messages", "513 results"),
        ({"messages": [round_trip()[1] | {"role": "user"}]}, "messages[0].tool_calls", "assistant"),
        ({"documents": [{"a": [[0] * 100_000]}]}, None, "more than 100000 values"),
        ({"messages": with_arguments(json.dumps({"a": [0] * 100_000}))}, None, "100000 values"),
        ({"documents": [{}]}, "documents[0]", "length >= 1"),
        ({"chat_template": "{{ 1 }}"}, "chat_template", "--chat_template"),
        *(
            ({"chat_template_kwargs": {name: "a"}}, f"chat_template_kwargs.{name}", "not supported")
            for name in ("chat_template", "messages", "documents", "tokenize", "bos_token")
        ),
    ],
)
def test_refusals(fields, param, says):
    with pytest.raises(RequestError, match=says) as refusal:
        Scripted("command_r").send(**fields)
    assert (refusal.value.status, refusal.value.param) == (400, param)
