"""What a chat template is given, in the shapes that transformers' templates expect."""

from dataclasses import dataclass, field, replace
from typing import Any

# "role" and "content", and perhaps "name", "tool_calls", "tool_call_id" or "reasoning_content".
TemplateMessage = dict[str, Any]
REASONING_KEYS = ("reasoning", "reasoning_content", "tool_plan")  # templates differ in the name


@dataclass(frozen=True)
class Conversation:
    messages: list[TemplateMessage]
    tools: list[dict[str, Any]] = field(default_factory=list)
    documents: list[dict[str, Any]] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)
    schema: str = ""  # of the answer, as JSON, if the model is to read it
    places: list[str] = field(default_factory=list)  # where the client wrote each message

    def place(self, index: int) -> str:
        """What an error calls a message."""
        return self.places[index] if self.places else f"messages[{index}]"

    @property
    def involves_tools(self) -> bool:
        return bool(self.tools) or any("tool_calls" in message for message in self.messages)


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def told(conversation: Conversation, *texts: str) -> Conversation:
    """With these paragraphs at the end of its system message."""
    messages = list(conversation.messages)
    if messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": ""})
    messages[0] = messages[0] | {"content": paragraphs(messages[0]["content"], *texts)}
    return replace(conversation, messages=messages)
