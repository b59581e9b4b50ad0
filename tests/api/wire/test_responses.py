import json
import re
from itertools import groupby

import pytest
from openai.types.responses import Response, ResponseStreamEvent

from ayaserver.api.deltas import Delta
from ayaserver.api.formats import RESPONSES
from ayaserver.errors import RequestError
from ayaserver.text.answer import Call
from tests.support.wire import CALL, SCHEMA, Speaker, named_events, strictly

TOOLS = [{"type": "function", "name": name, "parameters": SCHEMA} for name in ("weather", "time")]
# The specification requires these, which OpenAI's types lack. The last one is ours.
EXTRAS = {"store", "presence_penalty", "frequency_penalty", "bytes", "system_fingerprint"}
DONE = b"data: [DONE]\n\n"
PART = r"content_part\.added( {0}\.delta)* {0}\.done content_part\.done"
ITEM = "|".join([
    PART.format("output_text"),
    PART.format("reasoning_text"),
    r"(function_call_arguments\.delta )+function_call_arguments\.done",
])  # fmt: skip
ORDER = (
    rf"created in_progress( output_item\.added ({ITEM}) output_item\.done)+ (completed|incomplete)"
)


def streamed(stream):
    """Check every event and their order, and return the final response."""
    assert stream.endswith(DONE)
    events = [
        strictly(ResponseStreamEvent, e, EXTRAS) for e in named_events(stream.removesuffix(DONE))
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert re.fullmatch(ORDER, " ".join(event.type.removeprefix("response.") for event in events))
    assert (events[0].response.status, events[0].response.output) == ("in_progress", [])
    response = events[-1].response
    assert events[-1].type == f"response.{response.status}"
    by_item = [(i, list(same)) for i, same in groupby(events[2:-1], lambda e: e.output_index)]
    assert [index for index, _ in by_item] == list(range(len(response.output)))
    for item, (_, (added, *between, closed)) in zip(response.output, by_item, strict=True):
        assert (added.item.id, added.item.status, closed.item) == (item.id, "in_progress", item)
        assert {event.item_id for event in between} == {item.id}
        assert "".join(getattr(event, "delta", "") for event in between) == text_of(item)
    return response


def text_of(item):
    return item.arguments if item.type == "function_call" else item.content[0].text


def summary(response):
    return [(item.type, text_of(item).strip(), item.status) for item in response.output]


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def create(request):
    def create(speaker, **fields):
        reply = speaker.send(**{"input": "Rain?", "stream": request.param} | fields)
        return streamed(reply) if request.param else strictly(Response, json.loads(reply), EXTRAS)

    return create


def test_reasoning_text_and_calls_are_items(create):
    speaker = Speaker(RESPONSES, f"<think>Hm.</think>Grüße\u2028!{CALL}\n{CALL}")
    response = create(speaker, tools=TOOLS, store=True, temperature=0.5, metadata={"a": "b"})
    assert summary(response) == [
        ("reasoning", "Hm.", "completed"),
        ("message", "Grüße\u2028!", "completed"),
        *[("function_call", '{"city": "Paris"}', "completed")] * 2,
    ]
    assert len({item.id for item in response.output}) == 4
    assert len({item.call_id for item in response.output[2:]}) == 2
    assert (response.status, response.store, response.temperature) == ("completed", False, 0.5)
    assert (response.metadata, response.tools[1].name) == ({"a": "b"}, "time")
    usage = response.usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (
        len(speaker.prompt),
        3,
    )
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens
    assert not speaker.record.ignored

    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": f"Rain {n}"}
        for n, item in enumerate(response.output[2:])
    ]
    history = [{"role": "user", "content": "Rain?"}, *response.model_dump()["output"], *results]
    create(speaker, input=history, tools=TOOLS)
    assert re.search(
        "Grüße.*Paris.*Paris.*Rain 0.*Rain 1", speaker.pretrained.decode(speaker.prompt)
    )
    assert not speaker.record.ignored


def test_an_answer_cut_short_is_incomplete(create):
    speaker = Speaker(RESPONSES, "<think>a</think>xyzxyz")
    room = len(speaker.pretrained.encode("<think>a</think>xy", add_special_tokens=False))
    response = create(speaker, max_output_tokens=room)
    assert summary(response) == [("reasoning", "a", "completed"), ("message", "xy", "incomplete")]
    assert (response.status, response.completed_at) == ("incomplete", None)
    assert response.incomplete_details.reason == "max_output_tokens"
    assert response.usage.output_tokens == room


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("rest", ["", f"\n{CALL.partition('ris')[0]}"], ids=["after", "inside"])
def test_a_whole_call_stays_completed_if_the_answer_is_cut_later(create, strict, rest):
    speaker = Speaker(RESPONSES, f"{CALL}\n{CALL}")
    room = len(speaker.pretrained.encode(CALL + rest, add_special_tokens=False))
    response = create(speaker, tools=[TOOLS[0] | {"strict": strict}], max_output_tokens=room)
    first, *others = summary(response)
    assert first == ("function_call", '{"city": "Paris"}', "completed")
    assert [(text[-3:], status) for _, text, status in others] == [('"Pa', "incomplete")] * bool(
        rest
    )
    assert response.status == "incomplete"


def test_other_tools_items_reach_the_model_as_text():
    search = {"type": "search", "query": "Oslo"}
    screen = {"type": "computer_screenshot", "image_url": "data:image/png;base64,QUJD"}
    history = [
        {"role": "user", "content": "Rain?"},
        {"type": "compaction", "encrypted_content": "QUJD"},
        {"type": "web_search_call", "id": "ws", "status": "completed", "action": search},
        {"type": "file_search_call", "id": "fs", "queries": [], "results": [{"text": "Wet"}]},
        {"type": "mcp_call", "id": "m", "name": "wind", "arguments": "{}", "output": "Calm"},
        {"type": "image_generation_call", "id": "i", "result": "QUJD"},
        {"type": "custom_tool_call", "call_id": "c", "name": "sh", "input": "date"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "Monday"},
        {"type": "computer_call_output", "call_id": "d", "output": screen},
    ]
    speaker = Speaker(RESPONSES)
    speaker.send(input=history)
    assert re.search("(?s)assistant.*Oslo.*Wet.*Calm.*date.*user.*Monday", speaker.prompts[0])
    assert "QUJD" not in speaker.prompts[0]
    assert [*speaker.record.ignored] == [
        "input.encrypted_content",
        "input.result",
        "input.image_url",
    ]


def test_an_empty_answer_is_a_message(create):
    assert summary(create(Speaker(RESPONSES, ""))) == [("message", "", "completed")]


def test_log_probabilities(create):
    [message] = create(Speaker(RESPONSES, "xy"), top_logprobs=1).output
    first, second, _end = message.content[0].logprobs
    assert (first.token, second.bytes, second.top_logprobs[0].logprob) == ("x", [121], -0.5)


def test_the_format_becomes_the_grammar(create):
    speaker = Speaker(RESPONSES, '{"city": "Paris"}')
    response = create(speaker, text={"format": {"type": "json_schema", "schema": SCHEMA}})
    assert '"city"' in (speaker.sampling.json_schema or speaker.sampling.grammar)
    assert json.loads(response.output_text) == {"city": "Paris"}
    assert response.text.format.schema_ == SCHEMA


def test_only_allowed_tools_are_called(create):
    choice = {"type": "allowed_tools", "tools": [{"type": "function", "name": "time"}]}
    response = create(Speaker(RESPONSES, CALL), tools=TOOLS, tool_choice=choice)
    assert [item.type for item in response.output] == ["message"]


def test_settings_reach_the_request():
    body = {"input": "a", "reasoning": {"effort": "low"}, "truncation": "auto", "user": "u"}
    request, _ = RESPONSES.read(body | {"safety_identifier": "s", "priority": 3})
    assert (request.reasoning_effort, request.truncate_prompt_tokens) == ("low", -1)
    assert (request.end_user, request.priority) == (("u", "s"), 3)


def new_writer():
    speaker = Speaker(RESPONSES)
    speaker.send(input="a")
    return RESPONSES.read({"input": "a"})[1](speaker.reply.writer._context)


def test_a_call_in_pieces_is_one_item_even_if_text_follows_at_once():
    writer, pieces = new_writer(), [Call(0, "c", "f", piece) for piece in ("", '{"a"', ": 1}")]
    deltas = [Delta(index=0, text="", calls=[piece], finish_reason=None) for piece in pieces[:2]]
    deltas.append(Delta(index=0, text="So.", calls=pieces[2:], finish_reason="tool_calls"))
    response = streamed(b"".join(map(writer.events, deltas)) + writer.ending())
    assert [text_of(item) for item in response.output] == ['{"a": 1}', "So."]


def test_a_failure_is_an_error_and_then_a_failed_response():
    writer = new_writer()
    writer.events(Delta(index=0, text="a", finish_reason=None))
    stream = writer.failure(RequestError("No.", status=500, code="generation_failed"))
    events = named_events(stream.removesuffix(DONE))
    error, failed = (strictly(ResponseStreamEvent, e, EXTRAS | {"error"}) for e in events)
    assert (error.type, error.code, error.error["message"]) == ("error", "generation_failed", "No.")
    assert (failed.type, failed.response.status) == ("response.failed", "failed")
    assert summary(failed.response) == [("message", "a", "incomplete")]


IMAGE = [{"type": "input_image", "image_url": "data:"}]


@pytest.mark.parametrize(
    ("fields", "param", "advice"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"conversation": "conv_1"}, "conversation", "whole conversation"),
        ({"background": True}, "background", "set 'background' to false"),
        (
            {"input": [{"type": "item_reference", "id": "a"}]},
            "input[0].type",
            "'store' set to false",
        ),
        ({"input": [{"id": "a"}]}, "input[0].type", "'store' set to false"),
        ({"input": [{"role": "user", "content": IMAGE}]}, "input[0].content[0].type", "input_text"),
        ({"input": [{"role": "tool", "content": "a"}]}, "input[0].role", "function_call_output"),
        ({"input": [{"type": "function_output"}]}, "input[0].type", "function_call_output"),
        ({"input": None}, "input", "is required"),
        ({"input": []}, "input", "length >= 1"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type", "runs no tools"),
        ({"tools": [TOOLS[0]] * 2}, "tools[1].name", "another tool"),
        (
            {"tools": [TOOLS[0] | {"parameters": {"type": "array"}}]},
            "tools[0].parameters.type",
            "expected object",
        ),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice.type", "allowed_tools"),
        ({"text": {"format": {"type": "xml"}}}, "text.format.type", "json_schema"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort", "low, medium"),
        ({"max_output_tokens": 2**19}, "input", "lower 'max_output_tokens'"),
        ({"n": 2}, "n", "chat completions"),
    ],
)
def test_refusals_say_what_to_send(fields, param, advice):
    error = Speaker(RESPONSES).refusal(**{"input": "a"} | fields)
    assert error.param == param and advice in str(error)
