"""Reads a chat completion's `messages` and `tools`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ayaserver.api.body import parse_body
from ayaserver.api.openai.fields import convert, read_fields
from ayaserver.api.openai.shared import ContentPart
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Message, ToolCall, Tools
from ayaserver.errors import RequestError

ToolName = Annotated[str, Meta(min_length=1, max_length=256)]


class Parameters(Struct):
    type: Literal["object"] = "object"
    properties: dict[str, Any] | None = None
    required: list[str] | None = None


class Function(Struct):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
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
    id: str | None = None
    type: Literal["function"] | None = None


class MessagePart(ContentPart):
    refusal: str | None = None
    thinking: str | list[ContentPart] | None = None  # as Mistral's API and LangChain write it


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[MessagePart] | None = None
    refusal: str | None = None
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None  # its older name
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None


def read_tools(
    tools: list[dict[str, Any]],
    choice: Literal["none", "auto", "required"] | NamedChoice,
    parallel: bool,
) -> tuple[Tools, list[str]]:
    """Return the tools, and the names of their unknown fields.

    They are checked, but kept as they were sent: a prompt shows their keys in order.
    """
    typed, unknown = read_fields(ToolList, {"tools": tools})
    for index, tool in enumerate(typed.tools):
        _check_parameters(tool.function.parameters, f"tools[{index}].function.parameters")
    if isinstance(choice, NamedChoice):
        name = choice.function.name
        return Tools(definitions=tools, choice="required", named=name, parallel=False), unknown
    return Tools(definitions=tools, choice=choice, parallel=parallel), unknown


def tool_definition(
    name: str, description: str | None, schema: dict[str, Any] | None, strict: bool | None, at: str
) -> dict[str, Any]:
    """Another format's tool, as a chat has it. `at` is where the client wrote the schema."""
    _check_parameters(schema, at)
    function = {"name": name, "description": description, "parameters": schema, "strict": strict}
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def _check_parameters(schema: dict[str, Any] | None, at: str) -> None:
    convert(schema or {}, Parameters, at=f"{at}.")


def read_messages(messages: list[ChatMessage]) -> list[Message]:
    return [_message(message, f"messages[{i}]") for i, message in enumerate(messages)]


def _message(message: ChatMessage, place: str) -> Message:
    if message.tool_calls and message.role != "assistant":
        raise unsupported(f"{place}.tool_calls", "Only the assistant's messages hold calls.")
    if message.content is None and message.role not in ("assistant", "tool"):
        raise RequestError(f"'{place}.content' is required.", param=f"{place}.content")
    texts, thoughts = _texts_and_thoughts(message, place)
    return Message(
        place=place,
        role="system" if message.role == "developer" else message.role,
        text="\n".join([*texts, message.refusal] if message.refusal else texts),
        name=message.name,
        reasoning=message.reasoning or message.reasoning_content or "\n".join(thoughts) or None,
        calls=[
            ToolCall(
                id=c.id or "", name=c.function.name, arguments=read_arguments(c.function.arguments)
            )
            for c in message.tool_calls or ()
        ],
        call_id=message.tool_call_id,
    )


def _texts_and_thoughts(message: ChatMessage, place: str) -> tuple[list[str], list[str]]:
    if not isinstance(message.content, list):
        return [message.content] if message.content else [], []
    texts, thoughts = [], []
    for index, part in enumerate(message.content):
        if (text := {"text": part.text, "refusal": part.refusal}.get(part.type)) is not None:
            texts.append(text)
        elif part.type == "thinking" and message.role == "assistant":
            thought = part.thinking or ""
            thoughts += [thought] if isinstance(thought, str) else [p.text or "" for p in thought]
        else:
            raise unsupported(
                f"{place}.content[{index}]",
                f"Its type is {part.type[:40]!r}, and this model reads only parts such as "
                '{"type": "text", "text": "Hello"}.',
            )
    return texts, thoughts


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
