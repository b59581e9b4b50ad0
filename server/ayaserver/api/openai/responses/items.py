"""Reads a response's `input` items into messages."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from ayaserver.api.openai.hosted import as_text
from ayaserver.api.openai.messages import read_arguments
from ayaserver.api.request import Message, ToolCall

_HOSTED = re.compile(r"(?!function_)\w+_(call|output)|mcp_\w+|program|compaction")


class Part(Struct):
    type: Literal["input_text", "output_text", "reasoning_text", "summary_text", "text", "refusal"]
    text: str | None = None
    refusal: str | None = None


Content = str | list[Part] | None


class _Item(Struct, tag_field="type", kw_only=True):
    # These describe an item in the reply that it came from.
    id: Any = None
    status: Any = None
    phase: Any = None


class MessageItem(_Item, tag="message", kw_only=True):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class ReasoningItem(_Item, tag="reasoning", kw_only=True):
    content: Content = None
    summary: Content = None


class CallItem(_Item, tag="function_call", kw_only=True):
    call_id: str
    name: str
    arguments: str | dict[str, Any] | None = None


class ResultItem(_Item, tag="function_call_output", kw_only=True):
    call_id: str
    output: Content
    name: str | None = None


Item = MessageItem | ReasoningItem | CallItem | ResultItem


def with_types(items: Any, ignored: list[str]) -> Any:
    """A text is the user's message, and clients leave out the type of a message or a reference.

    An item of any tool but a function becomes a message.
    """
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    return [_with_type(item, ignored) for item in items] if isinstance(items, list) else items


def _with_type(item: Any, ignored: list[str]) -> Any:
    if not isinstance(item, dict):
        return item
    if not (kind := item.get("type")):
        return item | {"type": "item_reference" if item.keys() - {"type"} == {"id"} else "message"}
    if isinstance(kind, str) and _HOSTED.fullmatch(kind):
        role = "user" if kind.endswith(("_output", "_response")) else "assistant"
        return {"type": "message", "role": role, "content": as_text(item, "input", ignored)}
    return item


def read_items(items: Sequence[Item]) -> list[Message]:
    return [_message(group, f"input[{index}]") for index, group in _by_message(items)]


def _by_message(items: Sequence[Item]) -> Iterator[tuple[int, Sequence[Item]]]:
    """An assistant's reasoning, text and calls are separate items, but one message."""
    start, has_text, has_calls = 0, False, False
    for index, item in enumerate(items):
        is_call = isinstance(item, CallItem)
        is_over = has_text and not has_calls and not is_call
        if index and (is_over or not (_by_assistant(item) and _by_assistant(items[start]))):
            yield start, items[start:index]
            start, has_text, has_calls = index, False, False
        has_text |= isinstance(item, MessageItem)
        has_calls |= is_call
    yield start, items[start:]


def _by_assistant(item: Item) -> bool:
    if isinstance(item, MessageItem):
        return item.role == "assistant"
    return not isinstance(item, ResultItem)


def _message(items: Sequence[Item], place: str) -> Message:
    first = items[0]
    if isinstance(first, ResultItem):
        text = _text(first.output)
        return Message(place=place, role="tool", text=text, name=first.name, call_id=first.call_id)
    role = first.role if isinstance(first, MessageItem) else "assistant"
    thoughts = [_text(i.content) or _text(i.summary) for i in items if isinstance(i, ReasoningItem)]
    return Message(
        place=place,
        role="system" if role == "developer" else role,
        text="\n".join(_text(item.content) for item in items if isinstance(item, MessageItem)),
        reasoning="\n".join(filter(None, thoughts)) or None,
        calls=[
            ToolCall(id=item.call_id, name=item.name, arguments=read_arguments(item.arguments))
            for item in items
            if isinstance(item, CallItem)
        ],
    )


def _text(content: Content) -> str:
    if isinstance(content, list):
        return "\n".join(part.text or part.refusal or "" for part in content)
    return content or ""
