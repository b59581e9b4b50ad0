"""Tools for a template that knows none: all is said in system, user and assistant messages."""

from dataclasses import replace

from ayaserver.text.conversation import Conversation, TemplateMessage, told
from ayaserver.text.dialects.dialect import as_json
from ayaserver.text.dialects.hermes import HERMES

TAGS = (*HERMES.markers, "<tool_response>", "</tool_response>")
# docs/tools.md quotes this.
INSTRUCTIONS = """\
You can use these tools. Each line gives a tool's name, purpose and the JSON schema of its arguments.

TOOLS

To use a tool, write a call in exactly this form, and end your turn after your last call:
<tool_call>
{"name": "the tool's name", "arguments": {"an argument's name": "its value"}}
</tool_call>
Each result comes back between <tool_response> tags. If you need no tool, just answer."""  # noqa: E501


def _fit(conversation: Conversation, _: str) -> Conversation:
    messages: list[TemplateMessage] = []
    after_result = False
    for message in conversation.messages:
        plain = _as_text(message)
        if after_result and plain["role"] == "user":  # user and assistant must take turns
            messages[-1] = _followed_by(messages[-1], plain["content"])
        else:
            messages.append(plain)
        after_result = message["role"] == "tool"
    fitted = replace(conversation, messages=messages, tools=[])
    lines = "\n".join(as_json(tool["function"]) for tool in conversation.tools)
    return told(fitted, INSTRUCTIONS.replace("TOOLS", lines)) if lines else fitted


def _as_text(message: TemplateMessage) -> TemplateMessage:
    if message["role"] == "tool":
        return {
            "role": "user",
            "content": f"<tool_response>\n{message['content']}\n</tool_response>",
        }
    if "tool_calls" in message:
        said = {"role": "assistant", "content": message["content"]}
        return _followed_by(said, HERMES.write(message["tool_calls"]))
    return message


def _followed_by(message: TemplateMessage, text: str) -> TemplateMessage:
    return message | {"content": f"{message['content']}\n\n{text}" if message["content"] else text}


DESCRIBED = replace(HERMES, name="described", recognises=lambda _: True, fit=_fit)
