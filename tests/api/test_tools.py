"""From a request with tools to its reply, with a scripted backend that obeys the real grammar."""

import asyncio
import functools
import json
import random
import threading
from types import SimpleNamespace

import jsonschema
import llguidance
import pytest

from ayaserver.api.formats import CHAT
from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.contract import Capacity, Output, Stats
from ayaserver.errors import RequestError
from ayaserver.grammars.matching import spell
from ayaserver.grammars.wire import Source
from ayaserver.settings import Settings
from ayaserver.text.chat import ChatTemplate
from ayaserver.text.dialects import DIALECTS
from ayaserver.text.tokenizer import Tokenizer
from tests.support.dialects import QUESTION, TIME, WEATHER, round_trip, speaking, tool

EOS = 2
BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
each_dialect = pytest.mark.parametrize("dialect", BY_NAME)
PARIS = {"name": "weather", "arguments": '{"city": "Paris"}'}
NAMED = {"type": "function", "function": {"name": "weather"}}


@functools.cache
def grammar_tokenizer(dialect):
    return llguidance.LLTokenizer(speaking(dialect).backend_tokenizer.to_str(), eos_token=EOS)


class Scripted:
    """Says each of `answers` in turn. With none left, it picks any token that a grammar allows."""

    stats = Stats

    def __init__(self, dialect, *answers, reasoning_parser="off"):
        self.dialect, self.answers, self.prompts = dialect, list(answers), []
        self.random = random.Random(0)
        self.service = Service(Settings())
        capacity = Capacity(max_model_len=4096, kv_block_tokens=64, kv_blocks=64)
        checkpoint = SimpleNamespace(eos_token_ids=(EOS,), vocab_size=300)
        tokenizer = Tokenizer(speaking(dialect), reasoning_parser)
        self.service.attach(self, capacity, tokenizer, checkpoint)

    async def generate(self, request_id, prompt, sampling):
        self.prompts.append(speaking(self.dialect).decode(prompt))
        for count, token in enumerate(self.tokens(sampling), 1):
            reason = "stop" if token == EOS else "length" if count == sampling.max_tokens else None
            yield Output(token_ids=[token], finish_reason=reason)
            if reason:
                return

    def tokens(self, sampling):
        tokenizer = grammar_tokenizer(self.dialect)
        matcher = sampling.grammar and llguidance.LLMatcher(
            tokenizer, spell(Source(sampling.grammar, is_schema=False), tokenizer)
        )
        if self.answers:
            said = speaking(self.dialect).encode(self.answers.pop(0), add_special_tokens=False)
            assert not matcher or matcher.consume_tokens([*said, EOS]), matcher.get_error()
            yield from [*said, EOS]
        while True:
            allowed = [token for token, bias in enumerate(matcher.compute_logit_bias()) if bias]
            token = self.random.choice(allowed)
            assert matcher.consume_token(token)
            yield token

    def send(self, **fields):
        body = json.dumps({"messages": QUESTION, "tools": [WEATHER, TIME]} | fields).encode()
        self.record = Record("chat", CHAT.id_prefix)

        async def parts():
            reply = await self.service.answer(CHAT, body, self.record)
            return [part async for part in reply.parts()]

        return b"".join(asyncio.run(parts()))

    def ask(self, stream=False, **fields):
        """Return the text, the reasoning, the called functions and the finish reason."""
        reply = self.send(stream=stream, **fields)
        bodies = [event[6:] for event in reply.split(b"\n\n")[:-2]] if stream else [reply]
        choices = [json.loads(body)["choices"][0] for body in bodies]
        parts = [choice["delta" if stream else "message"] for choice in choices]
        self.calls = [call for part in parts for call in part.get("tool_calls", ())]
        return (
            "".join(part["content"] or "" for part in parts),
            "".join(part.get("reasoning", "") for part in parts),
            [call["function"] for call in self.calls],
            choices[-1]["finish_reason"],
        )


def written(dialect, *names):
    arguments = {"weather": {"city": "Paris"}}
    calls = [{"function": {"name": name, "arguments": arguments.get(name, {})}} for name in names]
    return BY_NAME[dialect].write(calls)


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
    for _ in range(10):
        text, _, calls, reason = model.ask(tools=tools, **fields)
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
    with pytest.raises(AssertionError, match="doesn't satisfy the grammar"):
        model.ask(response_format=schema)


def test_a_json_answer_is_not_taken_for_llamas_bare_call():
    model = Scripted("llama", *['{"name": "time"}'] * 2)
    assert model.ask()[3] == "tool_calls"
    assert model.ask(response_format={"type": "json_object"})[::3] == ('{"name": "time"}', "stop")


@each_dialect
def test_a_call_cut_short_comes_back_as_text(dialect):
    text, _, calls, reason = Scripted(dialect).ask(tool_choice=NAMED, max_tokens=24)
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
            yield Output(token_ids=tokens, finish_reason="stop")

    said = "Wait. " + written(dialect, "weather", "time")
    models = [kind(dialect, said) for kind in (Scripted, AllAtOnce)]
    expected, found = (json.loads(model.send(parallel_tool_calls=False)) for model in models)
    assert found["usage"] == expected["usage"]
    assert AllAtOnce(dialect, said).ask(parallel_tool_calls=False)[2:] == ([PARIS], "tool_calls")


@each_dialect
def test_none_hides_the_tools_and_keeps_the_history(dialect):
    model = Scripted(dialect, '{"name": "time"}')
    assert model.ask(tool_choice="none", messages=round_trip())[::2] == ('{"name": "time"}', [])
    assert "Gives the" not in model.prompts[0] and "Rain" in model.prompts[0]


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
    assert model.ask(stream, tool_choice=NAMED, **opened)[1::2] == ("", "tool_calls")
    assert Scripted("hermes", said).ask(stream) == (said, "", [], "stop")


@pytest.mark.parametrize(
    ("strict", "fields", "ignored"),
    [
        (True, {}, ["tools.function.strict"]),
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
        ({"documents": ["a"]}, "documents[0]", "no place for its 'text' beside tools"),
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
