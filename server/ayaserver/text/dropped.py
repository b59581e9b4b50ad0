"""Finds what a template leaves out, which it may do without complaint."""

import re
from dataclasses import replace
from typing import Any

from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation, TemplateMessage

_ANOTHER_TEMPLATE = "or serve the model with a --chat_template that shows it."


class DropCheck:
    """A conversation with numbered placeholders in place of all that the model must get to see."""

    def __init__(self, real: Conversation, secret: str) -> None:
        self._secret, self._real = secret, real
        self._places: list[tuple[str, int]] = []
        self.conversation = replace(
            real,
            messages=[self._message(message, i) for i, message in enumerate(real.messages)],
            tools=[self._named(tool, "tool", i) for i, tool in enumerate(real.tools)],
            documents=[self._document(each, i) for i, each in enumerate(real.documents)],
            schema=real.schema and self._placeholder("schema", 0),
        )

    def require_all_in(self, rendered: str) -> None:
        shown = set(re.findall(rf"{self._secret}:(\d+)\.", rendered))
        for number, (kind, index) in enumerate(self._places):
            if str(number) not in shown:
                raise self._dropped(kind, index)

    def _placeholder(self, kind: str, index: int) -> str:
        self._places.append((kind, index))
        return f"{self._secret}:{len(self._places) - 1}."

    def _message(self, message: TemplateMessage, index: int) -> TemplateMessage:
        if calls := message.get("tool_calls"):
            message = message | {"tool_calls": [self._named(c, "message", index) for c in calls]}
            if not message["content"].strip():
                return message
        return message | {"content": self._placeholder("message", index)}

    def _named(self, entry: dict[str, Any], kind: str, index: int) -> dict[str, Any]:
        return entry | {"function": entry["function"] | {"name": self._placeholder(kind, index)}}

    def _document(self, document: dict[str, Any], index: int) -> dict[str, Any]:
        """The longest value is taken for the text. A template may do without a title or an id."""
        main = max(document, key=lambda key: len(str(document[key])))
        return document | {main: self._placeholder("document", index)}

    def _dropped(self, kind: str, index: int) -> RequestError:
        place, advice = (
            f"{kind}s[{index}]",
            f". Put its text in a user's message, {_ANOTHER_TEMPLATE}",
        )
        if kind == "message":
            place = self._real.place(index)
            advice = f", whose role is {self._real.messages[index]['role']}. Leave it out, "
            advice += _ANOTHER_TEMPLATE
        elif kind == "schema":
            place = "response_format"
        elif kind == "tool":
            advice = ". Check that 'chat_template_kwargs' does not replace the tools."
        return RequestError(
            f"The model's chat template would drop {place}{advice}",
            param=place,
            code=f"{kind}_dropped",
        )
