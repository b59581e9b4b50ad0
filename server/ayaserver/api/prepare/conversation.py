"""A request's chat, as a template takes it. Chats of every wire format pass through here."""

from collections.abc import Sequence
from typing import Any

from ayaserver.api import limits
from ayaserver.api.prepare.tools import offered_tools
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Chat, FieldNames, Message
from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation, TemplateMessage

_OWN_FIELDS = ("messages", "tools", "documents", "add_generation_prompt", "continue_final_message")
# transformers would take these for its own arguments, or they would hide what it gives a template.
_RESERVED = frozenset({
    "chat_template", "conversation", "conversations", "max_length", "padding", "raise_exception",
    "return_assistant_tokens_mask", "return_dict", "return_tensors", "self", "strftime_now",
    "tokenize", "tokenizer_kwargs", "truncation", "bos_token", "eos_token", "pad_token",
})  # fmt: skip


def conversation_for(chat: Chat, names: FieldNames) -> Conversation:
    _check_calls(chat.messages, names)
    messages = list(map(_for_template, chat.messages))
    calls = [message["tool_calls"] for message in messages if "tool_calls" in message]
    _check_values([*calls, chat.tools.definitions, chat.documents, chat.variables])
    _check_variables(chat.variables)
    return Conversation(
        messages,
        tools=offered_tools(chat.tools, names),
        documents=list(chat.documents),
        variables=chat.variables,
        places=[message.place for message in chat.messages],
    )


def _for_template(message: Message) -> TemplateMessage:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.calls
    ]
    optional = {
        "name": message.name,
        "tool_call_id": message.call_id,
        "tool_calls": calls,
        **dict.fromkeys(("reasoning", "reasoning_content", "tool_plan"), message.reasoning),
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


def _check_values(containers: list[Any]) -> None:
    """Count before rendering: indented, deeply nested values take 100 times their room."""
    count = 0
    while containers:
        container = containers.pop()
        count += len(container)
        if count > limits.TEMPLATE_VALUES:
            raise RequestError(
                "The tools, calls, documents and template variables hold more than "
                f"{limits.TEMPLATE_VALUES} values. Send fewer.",
                code="limit_exceeded",
            )
        values = container.values() if isinstance(container, dict) else container
        containers += (value for value in values if isinstance(value, dict | list))


def _check_variables(variables: dict[str, Any]) -> None:
    for name in variables:
        if name in _OWN_FIELDS:
            raise unsupported(f"chat_template_kwargs.{name}", f"Use the field '{name}'.")
        if name in _RESERVED:
            raise unsupported(f"chat_template_kwargs.{name}", "The server sets it.")
