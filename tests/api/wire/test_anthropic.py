import asyncio
import json
import re

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

from ayaserver.api.formats import MESSAGES
from ayaserver.contract import Output
from ayaserver.errors import GenerationError
from tests.support.front import front
from tests.support.wire import CALL, SCHEMA, Speaker, named_events, strictly

ASK = {"max_tokens": 200, "messages": [{"role": "user", "content": "Rain?"}]}
TOOLS = [{"name": "weather", "input_schema": SCHEMA}]
EXTRAS = {"system_fingerprint"}
BLOCK = "content_block_start (content_block_delta )*content_block_stop "
ORDER = f"message_start ({BLOCK})+message_delta message_stop"


def streamed(stream):
    """Check every event and their order, and return the message that they add up to."""
    events = list(named_events(stream))
    for event in events:
        strictly(RawMessageStreamEvent, event, EXTRAS)
    assert re.fullmatch(ORDER, " ".join(event["type"] for event in events))
    message = events[0]["message"]
    assert (message["content"], message["stop_reason"]) == ([], None)
    blocks = message["content"]
    for event in events[1:-2]:
        blocks += [event["content_block"]] if "content_block" in event else []
        assert event["index"] == len(blocks) - 1
        for field in event.get("delta", {}).keys() - {"type"}:
            blocks[-1][field] = blocks[-1].get(field, "") + event["delta"][field]
    for block in (block for block in blocks if block["type"] == "tool_use"):
        block["input"] = json.loads(block.pop("partial_json"))
    return message | events[-2]["delta"] | {"usage": events[-2]["usage"]}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def create(request):
    def create(speaker, **fields):
        reply = speaker.send(**ASK | {"stream": request.param} | fields)
        return strictly(Message, streamed(reply) if request.param else json.loads(reply), EXTRAS)

    return create


def test_thinking_text_and_calls_are_blocks(create):
    speaker = Speaker(MESSAGES, f"<think>Hm.</think>Grüße.{CALL}")
    message = create(speaker, tools=TOOLS)
    thinking, text, call = message.content
    assert (thinking.thinking, text.text) == ("Hm.", "Grüße.")
    assert (call.name, call.input, message.stop_reason) == (
        "weather",
        {"city": "Paris"},
        "tool_use",
    )
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (len(speaker.prompt) - 3, 3)

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Down", "is_error": True}
    more = [
        {"role": "assistant", "content": message.model_dump()["content"]},
        {"role": "user", "content": [{"type": "text", "text": "Well?"}, result]},
    ]
    create(speaker, messages=ASK["messages"] + more, tools=TOOLS)
    assert re.search("Grüße.*Paris.*Error: Down.*Well", speaker.pretrained.decode(speaker.prompt))
    assert not speaker.record.ignored


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({}, ("xyz", "end_turn", None, 4)),
        ({"max_tokens": 2}, ("xy", "max_tokens", None, 2)),
        ({"stop_sequences": ["q", "y"]}, ("x", "stop_sequence", "y", 2)),
        ({"stop_sequences": ["x"]}, ("", "stop_sequence", "x", 1)),
    ],
)
def test_why_it_ended(create, fields, ending):
    message = create(Speaker(MESSAGES, "xyz"), **fields)
    [block] = message.content
    count = message.usage.output_tokens
    assert (block.text, message.stop_reason, message.stop_sequence, count) == ending


@pytest.mark.parametrize("start", ["It is", ""])
def test_a_last_message_of_the_assistant_is_continued(start):
    speaker = Speaker(MESSAGES)
    speaker.send(messages=[*ASK["messages"], {"role": "assistant", "content": start}])
    assert (
        speaker.pretrained.decode(speaker.prompt).rstrip().endswith(f"assistant: {start}".strip())
    )


@pytest.mark.parametrize(
    ("fields", "effort", "budget"),
    [
        ({}, None, None),
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, "high", 9),
        ({"thinking": {"type": "adaptive"}, "thinking_token_budget": 9}, "high", 9),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, "low", None),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}}, "none", None),
    ],
)
def test_thinking(fields, effort, budget):
    request, _ = MESSAGES.read(ASK | fields)
    assert (request.reasoning_effort, request.thinking_token_budget) == (effort, budget)


def test_settings_reach_the_request():
    form = {"format": {"type": "json_schema", "schema": SCHEMA}}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    fields = {"output_config": form, "metadata": {"user_id": "u"}, "tool_choice": choice}
    request, _ = MESSAGES.read(ASK | fields | {"tools": TOOLS})
    assert (request.constraints[0].schema, request.end_user) == (SCHEMA, ("u", ""))
    assert (request.input.tools.choice, request.input.tools.parallel) == ("required", False)


def says(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def document(**source):
    return {"type": "document", "source": source}


PDF = document(type="base64", media_type="application/pdf", data="QUJD")


def test_documents_and_hosted_tools_blocks_reach_the_model_as_text():
    def result(kind, content):
        return {"type": kind, "tool_use_id": "a", "content": content}

    wet = [{"type": "text", "text": "Wet"}]
    plain = document(type="text", media_type="text/plain", data="Dry")
    plain |= {"title": "Rome", "context": "Old", "citations": {"enabled": True}}
    found = {"type": "search_result", "title": "Bergen", "source": "Atlas", "content": wet}
    page = {"type": "web_search_result", "title": "Fjords", "encrypted_content": "QUJD"}
    said = [
        {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {"query": "Oslo"}},
        result("web_search_tool_result", [page]),
        result("web_fetch_tool_result", {"type": "web_fetch_result", "content": PDF}),
        {"type": "tool_use", "id": "a", "name": "weather", "input": {}},
    ]
    turns = [
        {"role": "user", "content": [plain, document(type="content", content=wet)]},
        {"role": "assistant", "content": said},
        {"role": "user", "content": [result("tool_result", [found])]},
    ]
    speaker = Speaker(MESSAGES)
    speaker.send(messages=turns)
    [prompt] = speaker.prompts
    assert re.search("(?s)Rome\nOld\nDry\nWet.*Oslo.*Fjords.*Bergen.+Atlas.+Wet", prompt)
    assert "QUJD" not in prompt
    names = "citations", "encrypted_content", "data"
    assert [*speaker.record.ignored] == [f"messages.content.{name}" for name in names]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (says({"type": "image", "source": {}}), "'messages[0].content[0].type' .* only text"),
        (says(PDF), "'messages[0].content[0].source.type' .* no PDF"),
        (says(document(type="content", content=[{"type": "image"}])), "no PDF, file or image"),
        (says({"type": "tool_result", "tool_use_id": "a", "content": [PDF]}), "no PDF"),
        (says({"type": "tool_use", "id": "a", "name": "b"}), "Only the assistant's"),
        ({"tools": [{"type": "web_search_20250305", "name": "a"}]}, "runs no tools"),
        ({"tools": [{"name": "a"}]}, "input_schema"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool"}}, "'name' must be given"),
        ({"max_tokens": 0}, "at least 1"),
    ],
)
def test_refusals(fields, words):
    assert re.search(words.replace("[", r"\["), str(Speaker(MESSAGES).refusal(**ASK | fields)))


def test_anthropics_client_over_http(model):
    async def fail(*_):
        yield Output(token_ids=[70])
        raise GenerationError("It broke.")

    async def use():
        async with (
            front(model, api_key="open-sesame", model_name="tiny") as served,
            anthropic.AsyncAnthropic(base_url=served.url, api_key="open-sesame") as client,
        ):
            chat = {"model": "tiny", "system": "Be brief.", "messages": ASK["messages"]}
            async with client.messages.stream(**chat, max_tokens=5) as stream:
                message = await stream.get_final_message()
            counted = await client.messages.count_tokens(**chat)
            assert counted.input_tokens == message.usage.input_tokens > 10

            with pytest.raises(anthropic.AuthenticationError) as refused:
                await client.with_options(api_key="wrong").messages.count_tokens(**chat)
            assert strictly(ErrorResponse, refused.value.body).error.type == "authentication_error"
            with pytest.raises(anthropic.NotFoundError) as refused:
                await client.messages.create(**chat | {"model": "other"}, max_tokens=5)
            assert strictly(ErrorResponse, refused.value.body).error.type == "not_found_error"

            served.backend.generate = fail
            with pytest.raises(anthropic.APIStatusError, match=r"It broke\.") as refused:
                async with client.messages.stream(**chat, max_tokens=5) as stream:
                    await stream.until_done()
            assert strictly(ErrorResponse, refused.value.body).error.type == "api_error"

    asyncio.run(use())
