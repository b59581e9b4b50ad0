"""Reads `system` and `messages`, whose content is a list of blocks."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from ayaserver.api.openai.messages import read_arguments
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Message, ToolCall


class Text(Struct, tag_field="type", tag="text"):
    text: str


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
    content: str | list[Text] | None = None
    is_error: bool | None = None


Block = Text | Thinking | RedactedThinking | ToolUse | ToolResult


class AnthropicMessage(Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[Block] | None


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
        if message.role != owner and not isinstance(block, Text):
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
    return "\n".join(block.text for block in content if isinstance(block, Text))
