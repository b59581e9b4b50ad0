"""Mistral's calls: a JSON list after a marker."""

import hashlib
import re
import secrets
from dataclasses import replace

from ayaserver.text.conversation import Conversation, TemplateMessage
from ayaserver.text.dialects.dialect import Dialect
from ayaserver.text.dialects.json_call import JsonCall


def _fit(conversation: Conversation, source: str) -> Conversation:
    messages = [_with_short_ids(message) for message in conversation.messages]
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    # These templates put the system text before a user's, but only if the user spoke last.
    loses_system = "[SYSTEM_PROMPT]" not in source and messages[-1]["role"] != "user"
    systems = [index for index, message in enumerate(messages) if message["role"] == "system"]
    if loses_system and users and systems == [0]:
        user = messages[users[-1]]
        user["content"] = f"{messages[0]['content']}\n\n{user['content']}"
        del messages[0]
    return replace(conversation, messages=messages)


def _with_short_ids(message: TemplateMessage) -> TemplateMessage:
    message = dict(message)
    if "tool_call_id" in message:
        message["tool_call_id"] = _short(message["tool_call_id"])
    if "tool_calls" in message:
        message["tool_calls"] = [
            call | {"id": _short(call["id"])} for call in message["tool_calls"]
        ]
    return message


def _short(call_id: str) -> str:
    """The template takes only ids of nine letters and digits."""
    if re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


MISTRAL = Dialect(
    name="mistral",
    recognises=lambda source: "[TOOL_CALLS]" in source and "[ARGS]" not in source,
    opening="[TOOL_CALLS]",
    before="[TOOL_CALLS][",
    call=JsonCall('{"name": NAME, "arguments": ARGUMENTS}'),
    between=", ",
    after="]",
    fit=_fit,
    new_id=lambda: secrets.token_hex(5)[:9],
)
