"""Lark for the parts of an answer: its calls, and the free text or thinking that may come first.

Each function yields rules, of which the first has the name that its docstring gives.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ayaserver.grammars import lark
from ayaserver.text.calls import Calling
from ayaserver.text.thinking import Thinking

TEXT = "TEXT: /(?s:.+)/"
GAP = r"/\n{1,2}/?"


class AddedTokens(NamedTuple):
    ids: Mapping[str, int]
    free: frozenset[int]  # those that no text matches, and that free text may hold all the same

    def in_text(self, *barred: str) -> str:
        """A piece of free text."""
        allowed = self.free - {self.ids.get(marker) for marker in barred}
        return f"(TEXT | {lark.token(*allowed)})" if allowed else "TEXT"

    def marker(self, rule: str, marker: str, after: str = lark.ANY_TEXT) -> Iterator[str]:
        """`rule`: the marker's token, or the first place where the text spells it."""
        token = self.ids.get(marker)
        yield f"{rule}: {rule}_spelled" + (f" | {lark.token(token)}" if token in self.free else "")
        yield f"{rule}_spelled[lazy]: {after} {lark.literal(marker)}"


def calls(calling: Calling, tools: int, added: AddedTokens) -> Iterator[str]:
    """`calls`, of the rules `tool0`, `tool1` and so on."""
    dialect = calling.dialect

    def text(written: str) -> str:
        parts = re.split(f"({'|'.join(map(re.escape, dialect.markers))})", written)
        return " ".join(
            lark.token(added.ids[part]) if part in added.ids else lark.literal(part)
            for part in parts
            if part
        )

    more = "" if calling.one_call or not dialect.between else f"({text(dialect.between)} call)*"
    yield f"calls: {text(dialect.opening)} call_list"
    before = text(dialect.before.removeprefix(dialect.opening))
    yield f"call_list: {before} call {more} {text(dialect.after)}"
    yield f"call: {lark.literal(dialect.call.start)} any_tool"
    yield "any_tool: " + " | ".join(f"tool{number}" for number in range(tools))


def text_then_calls(
    calling: Calling, thinking: Thinking | None, added: AddedTokens
) -> Iterator[str]:
    """`answer`: any text, and from an opening on, calls. `first_answer` starts no thinking."""
    dialect = calling.dialect
    ending, bare = "(opening call_list)?", " | brace any_tool" if dialect.bare else ""
    yield f"answer: prose{bare}"
    first = added.in_text(dialect.opening, thinking.start if thinking else "")
    yield f"first_answer: {first} prose | {ending}{bare}"
    yield f"prose: {added.in_text(dialect.opening)}* {ending}"
    yield from added.marker("opening", dialect.opening)
    yield rf"brace[lazy]: /\s*/ {lark.literal(dialect.call.start)}"  # a lazy match ends any other


def thought(thinking: Thinking, constrained: bool, added: AddedTokens) -> Iterator[str]:
    """`thought`, which goes on to `answer`. The model may also end its turn in it."""
    rest = f"{added.in_text(thinking.end)}* (think_end after_thought)?"
    yield f"thought: {rest}" if thinking.opened else f"thought: think_start {rest} | first_answer"
    yield f"after_thought: {GAP if constrained and thinking.gap else ''} answer"
    yield from added.marker("think_start", thinking.start, "" if constrained else r"/\s*/")
    yield from added.marker("think_end", thinking.end)
