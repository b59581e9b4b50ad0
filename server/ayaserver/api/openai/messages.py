"""Reads a chat completion's `messages` and `tools`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ayaserver.api.http.body import parse_body
from ayaserver.api.openai.fields import convert
from ayaserver.api.openai.shared import ContentPart
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Message, ToolCall, Tools
from ayaserver.errors import RequestError


class Parameters(Struct):
    type: Literal["object"] = "object"
    properties: dict[str, Any] | None = None
    required: list[str] | None = None


class Function(Struct):
    name: Annotated[str, Meta(min_length=1, max_length=256)]
    description: str | None = None
    parameters: Parameters | None = None
    strict: bool | None = None


class Tool(Struct):
    type: Literal["function"]
    function: Function


class ToolList(Struct):
    tools: list[Tool]


class NamedChoice(Struct, tag_field="type", tag="function"):
    function: Function


class CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class ChatToolCall(Struct):
    function: CalledFunction
    id: str = ""
    type: Literal["function"] = "function"


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None  # its older name
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    # These two are refused.
    function_call: Any = None
    audio: Any = None


def read_tools(
    tools: list[dict[str, Any]],
    choice: Literal["none", "auto", "required"] | NamedChoice,
    parallel: bool,
) -> Tools:
    """The tools are checked, but kept as they were sent: a prompt shows their keys in order."""
    convert({"tools": tools}, ToolList)
    if isinstance(choice, NamedChoice):
        name = choice.function.name
        return Tools(definitions=tools, choice="required", named=name, parallel=False)
    return Tools(definitions=tools, choice=choice, parallel=parallel)


def read_messages(messages: list[ChatMessage]) -> list[Message]:
    return [_message(message, f"messages[{i}]") for i, message in enumerate(messages)]


def _message(message: ChatMessage, place: str) -> Message:
    if message.function_call:
        raise unsupported(f"{place}.function_call", "Use 'tool_calls'.")
    if message.audio:
        raise unsupported(f"{place}.audio", "Send text in 'content'.")
    if message.tool_calls and message.role != "assistant":
        raise unsupported(f"{place}.tool_calls", "Only the assistant's messages hold calls.")
    reasoning = message.reasoning or message.reasoning_content
    if message.content is None and message.role not in ("assistant", "tool"):
        raise RequestError(f"'{place}.content' is required.", param=f"{place}.content")
    return Message(
        place=place,
        role="system" if message.role == "developer" else message.role,
        text=_text(message, place),
        name=message.name,
        reasoning=reasoning,
        calls=list(map(_call, message.tool_calls or ())),
        call_id=message.tool_call_id,
    )


def _text(message: ChatMessage, place: str) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    for index, part in enumerate(message.content):
        if part.type != "text" or part.text is None:
            raise unsupported(
                f"{place}.content[{index}]",
                f"Its type is {part.type[:40]!r}, and this model reads only parts such as "
                '{"type": "text", "text": "Hello"}.',
            )
    return "\n".join(part.text or "" for part in message.content)


def _call(call: ChatToolCall) -> ToolCall:
    function = call.function
    return ToolCall(id=call.id, name=function.name, arguments=read_arguments(function.arguments))


def read_arguments(given: str | dict[str, Any] | None) -> dict[str, Any]:
    """Templates need an object. A text that is none, as when it was cut short, is kept in one."""
    if not isinstance(given, str):
        return given or {}
    if given.strip() in ("", "null"):
        return {}
    try:
        return parse_body(given.encode())
    except RequestError:
        return {"INVALID_JSON": given}
