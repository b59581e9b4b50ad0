"""What the readers make of a conversation, whichever API it comes by and whoever wrote it."""

import json
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from ayaserver.api.deltas import Delta, joined
from ayaserver.api.formats import CHAT, MESSAGES, RESPONSES
from ayaserver.text.answer import Call
from tests.support.dialects import TEMPLATES, with_template
from tests.support.wire import CALL, SCHEMA, Speaker, strictly

REAL = Path(__file__).parents[4] / "shared/data/chat-templates"
FUNCTION = {"name": "weather", "description": "Looks it up.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALLS = {"abcDEF123": {"city": "東京"}, "abcDEF456": {"city": "Rome"}}
HELLO = {"role": "user", "content": "Hello"}
START = [HELLO, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": "Rain?"}]
THANKS = [{"role": "assistant", "content": "Both."}, {"role": "user", "content": "Thanks"}]


def as_chat():
    calls = [
        {"id": id, "function": {"name": "weather", "arguments": json.dumps(arguments)}}
        for id, arguments in CALLS.items()
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        *START,
        {"role": "assistant", "reasoning": "Hm.", "content": "Wait.", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id, "content": f"Wet {id}"} for id in CALLS),
        *THANKS,
    ]
    return {"messages": messages, "tools": TOOLS}


def as_response():
    items = [
        *START,
        {
            "type": "reasoning",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Hm."}],
        },
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        *(
            {"type": "function_call", "call_id": id, "name": "weather", "arguments": json.dumps(a)}
            for id, a in CALLS.items()
        ),
        *({"type": "function_call_output", "call_id": id, "output": f"Wet {id}"} for id in CALLS),
        *THANKS,
    ]
    return {"instructions": "Be brief.", "input": items, "tools": [{"type": "function"} | FUNCTION]}


def as_anthropic():
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "text", "text": "Wait."},
        *({"type": "tool_use", "id": id, "name": "weather", "input": a} for id, a in CALLS.items()),
    ]
    results = [{"type": "tool_result", "tool_use_id": id, "content": f"Wet {id}"} for id in CALLS]
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
    tool = {"input_schema": SCHEMA, "name": "weather", "description": "Looks it up."}
    return {"system": "Be brief.", "messages": [*START, *turns, *THANKS], "tools": [tool]}


@pytest.mark.parametrize("name", [*TEMPLATES, "aya-expanse-8b", "command-r7b", "Qwen-Qwen3-0.6B"])
def test_all_three_apis_give_the_same_prompt(name):
    if name not in TEMPLATES and not REAL.exists():
        pytest.skip("needs real chat templates, which are not part of this project")
    pretrained = with_template(TEMPLATES.get(name) or (REAL / f"{name}.jinja").read_text())
    prompts = []
    for kind, body in {CHAT: as_chat(), RESPONSES: as_response(), MESSAGES: as_anthropic()}.items():
        speaker = Speaker(kind, pretrained=pretrained)
        speaker.send(**body, max_tokens=1)
        prompts.append(speaker.prompt)
    assert prompts[0] == prompts[1] == prompts[2]
    assert "Wet abcDEF456" in pretrained.decode(prompts[0])


def earlier(**fields):
    request, _ = CHAT.read({"messages": [HELLO, {"role": "assistant"} | fields, HELLO]})
    assert not request.ignored
    return request.input.messages[1]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        *[(nothing, {}) for nothing in (None, "", " ", "null")],
        ({"a": 1}, {"a": 1}),
        *[(broken, {"INVALID_JSON": broken}) for broken in ('{"city": "Par', "[1]", "NaN")],
    ],
)
def test_any_arguments_can_be_sent_back(written, read):
    call = {"id": None, "type": None, "index": 0, "function": {"name": "f", "arguments": written}}
    assert earlier(content=None, tool_calls=[call]).calls[0].arguments == read


def test_other_servers_messages_can_be_sent_back():
    empty = {"refusal": None, "annotations": [], "audio": None, "function_call": None}
    assert earlier(content=None, tool_calls=[], **empty).text == ""
    assert earlier(content=None, refusal="No.").text == "No."
    assert earlier(content=[{"type": "refusal", "refusal": "No."}]).text == "No."
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    message = earlier(content=[thought, {"type": "text", "text": "So."}])
    assert (message.reasoning, message.text) == ("Hm.", "So.")


def test_a_schemas_null_lists_are_taken():
    parameters = {"type": "object", "properties": None, "required": None}
    speaker = Speaker(CHAT)
    tool = {"type": "function", "function": FUNCTION | {"parameters": parameters}}
    speaker.send(messages=[HELLO], tools=[tool])
    assert "Looks it up." in speaker.pretrained.decode(speaker.prompt)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": [HELLO | {"images": ["aGk="]}]}, "messages[0].images"),
        ({"messages": [HELLO, HELLO | {"prefix": True}]}, "messages[1].prefix"),
        (
            {"tools": [{"type": "function", "function": {"name": "f", "input_schema": SCHEMA}}]},
            "tools[0].function.input_schema",
        ),
        *[({name: "a"}, name) for name in ("format", "options", "lora_path", "instructions")],
        ({"enable_thinking": False}, "enable_thinking"),
        ({f"tenant{n}": 1 for n in range(20)} | {"images": ["aGk="]}, "images"),
    ],
)
def test_a_field_that_would_change_the_answer_is_refused(fields, param):
    assert Speaker(CHAT).refusal(**{"messages": [HELLO]} | fields).param == param


def test_other_unknown_fields_are_named_wherever_they_stand():
    part = {"type": "text", "text": "a", "tone": "dry", "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "user", "content": [part], "mood": "calm", "images": []}] * 2
    tools = [{"type": "function", "function": FUNCTION | {"cost": 3}}]
    in_messages = ["messages.content.tone", "messages.mood"]
    request, _ = CHAT.read({"messages": messages, "tools": tools})
    assert request.ignored == [*in_messages, "tools.function.cost"]
    assert MESSAGES.read({"messages": messages})[0].ignored == in_messages
    hidden = {"type": "reasoning", "encrypted_content": "x"}
    request, _ = RESPONSES.read({"input": [HELLO, hidden], "text": {"verbosity": "low"}})
    assert set(request.ignored) == {"input.encrypted_content", "text.verbosity"}


def test_a_field_that_acts_only_in_another_api_is_named():
    asked = {"input": "a", "include_reasoning": False, "include": ["reasoning.encrypted_content"]}
    assert RESPONSES.read(asked)[0].ignored == ["include_reasoning", "include"]
    asked = {"messages": [HELLO], "parallel_tool_calls": False}
    assert MESSAGES.read(asked)[0].ignored == ["parallel_tool_calls"]


def test_a_chats_reply_and_events_have_openais_types():
    speaker, body = Speaker(CHAT, f"<think>Hm.</think>So.{CALL}"), as_chat()
    strictly(ChatCompletion, json.loads(speaker.send(**body)), {"reasoning"})
    stream = speaker.send(**body, stream=True, stream_options={"include_usage": True})
    for event in stream.split(b"\n\n")[:-2]:
        strictly(ChatCompletionChunk, json.loads(event.removeprefix(b"data: ")), {"reasoning"})

    pieces = [Call(7, "c", "f", piece) for piece in ('{"a"', ": 1}")]
    deltas = [Delta(index=0, text="", calls=[piece], finish_reason=None) for piece in pieces]
    events = [json.loads(speaker.reply.writer.events(delta)[6:]) for delta in deltas]
    assert [event["choices"][0]["delta"]["tool_calls"] for event in events] == [
        [
            {
                "index": 7,
                "id": "c",
                "type": "function",
                "function": {"name": "f", "arguments": '{"a"'},
            }
        ],
        [{"index": 7, "function": {"arguments": ": 1}"}}],
    ]
    assert joined(deltas).calls == [Call(7, "c", "f", '{"a": 1}')]
