"""A chat request's messages, documents and variables, as a template takes them."""

from typing import Any

from ayaserver.api import limits
from ayaserver.api.fields import unsupported
from ayaserver.api.http.body import parse_body
from ayaserver.api.requests import ChatRequest, Message, ToolCall
from ayaserver.errors import RequestError
from ayaserver.text.conversation import Turn

_OWN_FIELDS = ("messages", "tools", "documents", "add_generation_prompt", "continue_final_message")
# transformers would take these for its own arguments, or they would hide what it gives a template.
_RESERVED = frozenset({
    "chat_template", "conversation", "conversations", "max_length", "padding", "raise_exception",
    "return_assistant_tokens_mask", "return_dict", "return_tensors", "self", "strftime_now",
    "tokenize", "tokenizer_kwargs", "truncation", "bos_token", "eos_token", "pad_token",
})  # fmt: skip


def turns(request: ChatRequest) -> list[Turn]:
    calls = sum(len(message.tool_calls or ()) for message in request.messages)
    results = sum(message.role == "tool" for message in request.messages)
    if max(calls, results) > limits.TOOL_CALLS:
        raise RequestError(
            f"The messages hold {calls} tool calls and {results} results, and the limit is "
            f"{limits.TOOL_CALLS} of each. Leave out the oldest.",
            param="messages",
            code="limit_exceeded",
        )
    return [_turn(message, f"messages[{i}]") for i, message in enumerate(request.messages)]


def documents(request: ChatRequest) -> list[dict[str, Any]]:
    return [{"text": each} if isinstance(each, str) else each for each in request.documents]


def variables(request: ChatRequest) -> dict[str, Any]:
    for name in request.chat_template_kwargs:
        if name in _OWN_FIELDS:
            raise unsupported(f"chat_template_kwargs.{name}", f"Use the field '{name}'.")
        if name in _RESERVED:
            raise unsupported(f"chat_template_kwargs.{name}", "The server sets it.")
    return request.chat_template_kwargs


def _turn(message: Message, path: str) -> Turn:
    if message.function_call:
        raise unsupported(f"{path}.function_call", "Use 'tool_calls'.")
    if message.audio:
        raise unsupported(f"{path}.audio", "Send text in 'content'.")
    if message.tool_calls and message.role != "assistant":
        raise unsupported(f"{path}.tool_calls", "Only the assistant's messages hold calls.")
    reasoning = message.reasoning or message.reasoning_content
    if message.content is None and not (message.tool_calls or reasoning):
        raise RequestError(f"'{path}.content' is required.", param=f"{path}.content")
    optional = {
        "name": message.name,
        "tool_call_id": message.tool_call_id,
        "tool_calls": [
            _call(call, f"{path}.tool_calls[{i}]")
            for i, call in enumerate(message.tool_calls or ())
        ],
        **dict.fromkeys(("reasoning", "reasoning_content", "tool_plan"), reasoning),
    }
    role = "system" if message.role == "developer" else message.role
    turn = {"role": role, "content": _text(message, path)}
    return turn | {name: value for name, value in optional.items() if value}


def _text(message: Message, path: str) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    for index, part in enumerate(message.content):
        if part.type != "text" or part.text is None:
            raise unsupported(
                f"{path}.content[{index}]",
                f"Its type is {part.type[:40]!r}, and this model reads only parts such as "
                '{"type": "text", "text": "Hello"}.',
            )
    return "\n".join(part.text or "" for part in message.content)


def _call(call: ToolCall, path: str) -> dict[str, Any]:
    """OpenAI's clients send the arguments as JSON text, and templates expect an object."""
    arguments = call.function.arguments or {}
    if isinstance(arguments, str):
        try:
            arguments = parse_body(arguments.encode())
        except RequestError as error:
            name = f"{path}.function.arguments"
            message = f"Invalid '{name}': expected a JSON object, as text. {error}"
            raise RequestError(message, param=name, code="invalid_value") from None
    function = {"name": call.function.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
