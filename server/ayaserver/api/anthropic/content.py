"""Reads `system` and `messages`, whose content is a list of blocks."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from ayaserver.api.openai.hosted import as_text
from ayaserver.api.openai.messages import read_arguments
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Message, ToolCall

_HOSTED = re.compile(r"\w+_tool_(use|result)|tool_reference")


class Text(Struct, tag_field="type", tag="text"):
    text: str


class Source(Struct):
    type: Literal["text", "content"]
    data: str | None = None
    content: str | list[Text] | None = None
    media_type: Any = None


class Document(Struct, tag_field="type", tag="document"):
    source: Source
    title: str | None = None
    context: str | None = None

    @property
    def text(self) -> str:
        return _lines(self.title, self.context, self.source.data, _text(self.source.content))


class SearchResult(Struct, tag_field="type", tag="search_result"):
    content: list[Text]
    title: str | None = None
    source: str | None = None

    @property
    def text(self) -> str:
        return _lines(self.title, self.source, _text(self.content))


Readable = Text | Document | SearchResult


class Thinking(Struct, tag_field="type", tag="thinking"):
    thinking: str
    signature: Any = None


class RedactedThinking(Struct, tag_field="type", tag="redacted_thinking"):
    """Only Anthropic can read its `data`, which is therefore named as ignored."""


class ToolUse(Struct, tag_field="type", tag="tool_use"):
    id: str
    name: str
    input: str | dict[str, Any] | None = None


class ToolResult(Struct, tag_field="type", tag="tool_result"):
    tool_use_id: str
    content: str | list[Readable] | None = None
    is_error: bool | None = None


Block = Readable | Thinking | RedactedThinking | ToolUse | ToolResult


class AnthropicMessage(Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[Block] | None


def with_hosted_as_text(given: Any, place: str, ignored: list[str]) -> Any:
    """Messages or blocks, with a text block for each call or result of Anthropic's own tools."""
    if isinstance(given, list):
        return [with_hosted_as_text(each, place, ignored) for each in given]
    if not isinstance(given, dict):
        return given
    if isinstance(kind := given.get("type"), str) and _HOSTED.fullmatch(kind):
        return {"type": "text", "text": as_text(given, place, ignored)}
    if given.get("citations") == {"enabled": True}:
        ignored.append(f"{place}.citations")
    if isinstance(content := given.get("content"), list):
        return given | {"content": with_hosted_as_text(content, f"{place}.content", ignored)}
    return given


def read_messages(system: str | list[Text], messages: list[AnthropicMessage]) -> list[Message]:
    read = [Message(place="system", role="system", text=_text(system))] if system else []
    for index, message in enumerate(messages):
        read += _messages(message, f"messages[{index}]")
    return read


def _messages(message: AnthropicMessage, place: str) -> Iterator[Message]:
    """Each result is a message of its own, before the text that came with it."""
    blocks = message.content if isinstance(message.content, list) else []
    for index, block in enumerate(blocks):
        here = f"{place}.content[{index}]"
        owner = "user" if isinstance(block, ToolResult) else "assistant"
        if message.role != owner and not isinstance(block, Readable):
            raise unsupported(here, f"Only the {owner}'s messages hold such a block.")
        if isinstance(block, ToolResult):
            text = "Error: " * bool(block.is_error) + _text(block.content)
            yield Message(place=here, role="tool", text=text, call_id=block.tool_use_id)
    text = _text(message.content)
    if text or not any(isinstance(block, ToolResult) for block in blocks):
        yield Message(
            place=place,
            role=message.role,
            text=text,
            reasoning="\n".join(b.thinking for b in blocks if isinstance(b, Thinking)) or None,
            calls=[
                ToolCall(id=block.id, name=block.name, arguments=read_arguments(block.input))
                for block in blocks
                if isinstance(block, ToolUse)
            ],
        )


def _text(content: str | Sequence[Block] | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(block.text for block in content if isinstance(block, Readable))


def _lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))
