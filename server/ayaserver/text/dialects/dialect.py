"""One description of a dialect, from which come its parser, its grammar and its history."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ayaserver.text.conversation import Conversation

PLACEHOLDER = re.compile("(NAME|ARGUMENTS|NUMBER)")


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    recognises: Callable[[str], bool]  # given a template's source

    # The parser looks for these around JSON, and is lenient about what lies between.
    opening: str
    closing: str = ""
    bare: bool = False  # a call that starts the answer needs no opening
    no_call: tuple[str, ...] = ()  # names that the model calls to say that it needs no tool

    # The exact layout, which the grammar enforces.
    before: str
    call: str  # with the placeholders
    between: str | None  # None if a turn holds only one call
    after: str

    # Reshapes a conversation for a template, whose source is the second argument.
    fit: Callable[[Conversation, str], Conversation] = lambda conversation, _: conversation
    needs_tool_list: bool = False  # the template fails on `None` in place of no tools
    new_id: Callable[[], str] = lambda: f"call_{secrets.token_hex(12)}"

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.opening, self.closing)))

    def write(self, calls: Sequence[dict[str, Any]]) -> str:
        """A message's `tool_calls`, as the model would have written them."""
        written = (self._write(number, **call["function"]) for number, call in enumerate(calls))
        return self.before + (self.between or "").join(written) + self.after

    def _write(self, number: int, name: str, arguments: dict[str, Any]) -> str:
        values = {"NAME": name, "ARGUMENTS": arguments, "NUMBER": str(number)}
        return PLACEHOLDER.sub(lambda found: as_json(values[found[0]]), self.call)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
