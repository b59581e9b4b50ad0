"""One description of a dialect, from which come its parser, its grammar and its history."""

import json
import secrets
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ayaserver.text.conversation import Conversation
from ayaserver.text.scanner import Scanner
from ayaserver.text.schemas.walk import Schema

Send = Callable[[str, str], None]  # takes a tool's name, and more of its arguments' JSON


class Tool(NamedTuple):
    schema: Schema
    enforced: bool = False  # a grammar holds its arguments to the schema
    has_sets: bool = False  # and these must be kept free of repeats


class CallSyntax(Protocol):
    """How one call is written."""

    start: str

    def write(self, number: int, name: str, arguments: dict[str, Any]) -> str: ...

    def read(
        self, scanner: Scanner, tools: Mapping[str, Tool], exact: bool, send: Send
    ) -> Generator[None, None, bool]:
        """From `start` on. Return whether it was whole. With `exact`, a grammar has made it."""

    def rules(self, rule: str, name: str, schema: Schema) -> Iterator[str]:
        """Lark for what follows `start`. Each line's name begins with `rule`."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    recognises: Callable[[str], bool]  # given a template's source

    # The parser looks for these around calls, and is lenient about what lies between.
    opening: str
    closing: str = ""
    bare: bool = False  # a call that starts the answer needs no opening
    no_call: tuple[str, ...] = ()  # names that the model calls to say that it needs no tool

    # The exact layout, which the grammar enforces.
    before: str
    call: CallSyntax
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
        written = (self.call.write(n, **call["function"]) for n, call in enumerate(calls))
        return self.before + (self.between or "").join(written) + self.after


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
