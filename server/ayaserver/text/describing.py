"""Says in the system message what a template has no place for. docs/conversations.md quotes it."""

from dataclasses import replace

from ayaserver.text.conversation import Conversation, told
from ayaserver.text.dialects.dialect import as_json

DOCUMENTS = "Answer with the help of these documents. Each line holds one, as JSON."
SCHEMA = "Write your answer as JSON that matches this schema, and follow its descriptions."


def describe_documents(conversation: Conversation) -> Conversation:
    lines = "\n".join(map(as_json, conversation.documents))
    return told(replace(conversation, documents=[]), DOCUMENTS, lines)


def describe_schema(conversation: Conversation) -> Conversation:
    if not conversation.schema:
        return conversation
    return told(replace(conversation, schema=""), SCHEMA, conversation.schema)
