"""A request's chat, as a template takes it. Chats of every wire format pass through here."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from ayaserver.api import limits
from ayaserver.api.prepare.results import with_results_in_order
from ayaserver.api.prepare.tools import offered_tools
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Chat, Constraint, FieldNames, Message, Request
from ayaserver.errors import RequestError
from ayaserver.text.conversation import REASONING_KEYS, Conversation, TemplateMessage, paragraphs
from ayaserver.text.dialects.dialect import as_json
from ayaserver.text.templates import why_reserved

# Templates take these for flags and short lists, and may go through a text by its characters.
_VARIABLE_CHARACTERS = 2**18


def conversation_for(chat: Chat, request: Request) -> Conversation:
    _check_calls(chat.messages, request.names)
    ordered = with_results_in_order(chat.messages)
    messages = list(map(_for_template, ordered))
    calls = [message["tool_calls"] for message in messages if "tool_calls" in message]
    _check_values([*calls, chat.tools.definitions, chat.documents, chat.variables])
    _check_variables(chat.variables)
    # Tools that are still here are shown, even if they may not be called.
    tools = replace(chat.tools, choice="auto") if chat.tools.choice == "none" else chat.tools
    return Conversation(
        messages,
        tools=offered_tools(tools, request.names),
        documents=list(chat.documents),
        variables=chat.variables,
        schema="".join(map(_schema_to_read, request.constraints)),
        places=[message.place for message in ordered],
    )


def _schema_to_read(constraint: Constraint) -> str:
    """A grammar enforces all of a schema but its descriptions, which only the model can follow."""
    if (schema := constraint.schema) is None:
        return ""
    if (whole := constraint.description) and whole != (own := schema.get("description", "")):
        schema = schema | {"description": paragraphs(whole, str(own))}
    texts = (part.get("description") for part in _containers([schema]) if isinstance(part, dict))
    return as_json(schema) if any(isinstance(text, str) and text for text in texts) else ""


def _for_template(message: Message) -> TemplateMessage:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.calls
    ]
    optional = {
        "name": message.name,
        "tool_call_id": message.call_id,
        "tool_calls": calls,
        **dict.fromkeys(REASONING_KEYS, message.reasoning),
    }
    given = {name: value for name, value in optional.items() if value}
    return {"role": message.role, "content": message.text, **given}


def _check_calls(messages: Sequence[Message], names: FieldNames) -> None:
    calls = sum(len(message.calls) for message in messages)
    results = sum(message.role == "tool" for message in messages)
    if max(calls, results) > limits.TOOL_CALLS:
        raise RequestError(
            f"The messages hold {calls} tool calls and {results} results, and the limit is "
            f"{limits.TOOL_CALLS} of each. Leave out the oldest.",
            param=names.input,
            code="limit_exceeded",
        )


def _containers(waiting: list[Any]) -> Iterator[Any]:
    """These, and every array and object inside them."""
    while waiting:
        yield (container := waiting.pop())
        values = container.values() if isinstance(container, dict) else container
        waiting += (value for value in values if isinstance(value, dict | list))


def _check_values(given: list[Any]) -> None:
    """Count before rendering: indented, deeply nested values take 100 times their room."""
    count = 0
    for container in _containers(given):
        if (count := count + len(container)) > limits.TEMPLATE_VALUES:
            raise RequestError(
                "The tools, calls, documents and template variables hold more than "
                f"{limits.TEMPLATE_VALUES} values. Send fewer.",
                code="limit_exceeded",
            )


def _check_variables(variables: dict[str, Any]) -> None:
    for name in variables:
        if reason := why_reserved(name):
            raise unsupported(f"chat_template_kwargs.{name}", reason)
    if (size := len(as_json(variables))) > _VARIABLE_CHARACTERS:
        raise RequestError(
            f"'chat_template_kwargs' has {size} characters as JSON, and the limit is "
            f"{_VARIABLE_CHARACTERS}. Send long texts as messages or 'documents'.",
            param="chat_template_kwargs",
            code="limit_exceeded",
        )
