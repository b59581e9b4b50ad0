"""Finds what a template leaves out, which it may do without complaint."""

import re
from dataclasses import replace
from typing import Any

from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation, TemplateMessage


class DropCheck:
    """A conversation with numbered placeholders in place of all that the model must get to see."""

    def __init__(self, real: Conversation, secret: str) -> None:
        self._secret, self._real = secret, real
        self._places: list[tuple[str, int]] = []
        self.conversation = replace(
            real,
            messages=[self._message(message, i) for i, message in enumerate(real.messages)],
            tools=[self._named(tool, "tools", i) for i, tool in enumerate(real.tools)],
            documents=[self._document(each, i) for i, each in enumerate(real.documents)],
        )

    def require_all_in(self, rendered: str) -> None:
        shown = set(re.findall(rf"{self._secret}:(\d+)\.", rendered))
        for number, (field, index) in enumerate(self._places):
            if str(number) not in shown:
                raise self._dropped(field, index)

    def _placeholder(self, field: str, index: int) -> str:
        self._places.append((field, index))
        return f"{self._secret}:{len(self._places) - 1}."

    def _message(self, message: TemplateMessage, index: int) -> TemplateMessage:
        if calls := message.get("tool_calls"):  # most templates have no place for text beside them
            return message | {
                "tool_calls": [self._named(call, "messages", index) for call in calls]
            }
        return message | {"content": self._placeholder("messages", index)}

    def _named(self, entry: dict[str, Any], field: str, index: int) -> dict[str, Any]:
        return entry | {"function": entry["function"] | {"name": self._placeholder(field, index)}}

    def _document(self, document: dict[str, Any], index: int) -> dict[str, Any]:
        return document | {_main_key(document): self._placeholder("documents", index)}

    def _dropped(self, field: str, index: int) -> RequestError:
        place = self._real.place(index) if field == "messages" else f"{field}[{index}]"
        if field == "messages":
            rest = (
                f", a {self._real.messages[index]['role']} message. Put any system message first, "
                "then let user and assistant take turns."
            )
        elif field == "documents":
            key = _main_key(self._real.documents[index]).replace(f"({self._secret})", "")
            beside = " beside tools" if self._real.tools else ""
            rest = f": it has no place for its {key[:40]!r}{beside}. Put the text in a message."
        else:
            rest = ". Check that 'chat_template_kwargs' does not replace the tools."
        return RequestError(
            f"The model's chat template would drop {place}{rest}",
            param=place,
            code=f"{field.removesuffix('s')}_dropped",
        )


def _main_key(document: dict[str, Any]) -> str:
    """The longest value is taken for the text. A template may do without a title or an id."""
    return max(document, key=lambda key: len(str(document[key])))
