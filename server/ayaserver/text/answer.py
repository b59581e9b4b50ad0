"""Splits an answer, as it arrives, into reasoning, text and tool calls."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from ayaserver.text.calls import Calling, CallReader, LastCalls
from ayaserver.text.scanner import Scanner
from ayaserver.text.schemas.sets import SetFilter
from ayaserver.text.schemas.walk import Schema
from ayaserver.text.stops import StopStrings
from ayaserver.text.thinking import Thinking


@dataclass(frozen=True, kw_only=True)
class Form:
    """What an answer may hold besides text, and what ends it."""

    thinking: Thinking | None = None
    calling: Calling | None = None
    constrained: bool = False  # after any thinking, it is all calls or all one matched text
    sets: Schema | None = None  # that text's schema, if it has sets
    stops: Sequence[str] = ()
    keep_stop: bool = False
    marker_ids: frozenset[int] = frozenset()  # the reader needs these, even if they are special


class Call(Struct, frozen=True):
    index: int
    id: str
    name: str
    arguments: str  # a JSON object, or the next piece of one


class Parts(Struct):
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = []


class AnswerReader:
    """Thinking can only start an answer. Stop strings act on the text after it, between calls."""

    def __init__(self, form: Form) -> None:
        self.thinking = False
        self.calls = 0  # that are whole
        self.declined = False  # the model called one of the dialect's `no_call` names
        self.stops = StopStrings(form.stops, form.keep_stop)
        self._form, self._scanner, self._parts = form, Scanner(), Parts()
        self._last_calls = LastCalls(form.calling) if form.calling and form.thinking else None
        self._unfinished: Call | None = None
        self._has_last_call = self._has_text = self._armed = self._cut_short = False
        self._space = ""  # held back, since white space around calls is no part of the text
        self._steps = self._read()
        next(self._steps)

    @property
    def complete(self) -> bool:
        """It has met a stop string, or has the one call that it may have."""
        return self._has_last_call or self.stops.found

    @property
    def in_call(self) -> bool:
        """It has passed on only a part of its last call."""
        return self._unfinished is not None

    @property
    def thought_ends_in_call(self) -> bool:
        return bool(self._last_calls and self._last_calls.calls)

    def feed(self, piece: str, armed: bool = True) -> None:
        """Unless `armed`, no stop string ends here."""
        self._scanner.text += piece
        self._armed = armed
        next(self._steps, None)

    def end(self, cut_short: bool = False) -> None:
        self._scanner.ended, self._cut_short = True, cut_short
        next(self._steps, None)
        self._add_text(self.stops.flush())
        if not (self.calls or self.declined or self._unfinished):
            self._parts.text += self._space

    def take(self) -> Parts:
        """Return what has become certain since the last time."""
        parts, self._parts = self._parts, Parts()
        return parts

    def _read(self) -> Generator[None, None, None]:
        form, calling, scanner = self._form, self._form.calling, self._scanner
        if form.thinking:
            yield from self._think(form.thinking)
        if calling and (
            not form.constrained or (yield from scanner.comes(calling.dialect.opening))
        ):
            yield from CallReader(calling, scanner, self._say, self._call).read()
        elif form.sets:
            sets = SetFilter(form.sets)
            yield from scanner.until((), lambda text: self._say(sets.add(text)))
            self._say(sets.flush())
        else:
            yield from scanner.until((), self._say)

    def _think(self, thinking: Thinking) -> Generator[None, None, None]:
        scanner, last_calls = self._scanner, self._last_calls
        start, end = thinking.in_text or ("", "")

        def reason(text: str) -> None:
            if thinking.in_text:
                self._parts.text += text
            else:
                self._parts.reasoning += text

        if not thinking.opened:
            space = yield from scanner.spaces()
            if not (yield from scanner.take(thinking.start)):
                scanner.text = space + scanner.text
                return
            reason(space + start if thinking.in_text else "")
        self.thinking = True
        closed = yield from scanner.until(
            (thinking.end,), lambda text: reason(last_calls.add(text) if last_calls else text)
        )
        self.thinking = False
        if last_calls:
            reason(last_calls.add("", last=True))
            if closed or self._cut_short or not last_calls.calls:
                reason(last_calls.flush())
            else:  # the model meant these, and forgot to close its thinking
                for name, arguments in last_calls.calls:
                    self._call(name, arguments, whole=True)
        reason(end if closed else "")
        while thinking.gap and (yield from scanner.take("\n")):
            self._space += "\n" if thinking.in_text else ""

    def _say(self, text: str) -> None:
        if not self.complete:
            self._add_text(self.stops.add(text, self._armed))

    def _add_text(self, text: str) -> None:
        words = text.rstrip() if self._form.calling else text
        if words:
            said = self._space + words
            self._parts.text += said.lstrip() if self.calls and not self._has_text else said
            self._space, self._has_text = "", True
        self._space += text[len(words) :]

    def _call(self, name: str, piece: str, whole: bool) -> None:
        calling, calls = self._form.calling, self._parts.calls
        if self.complete or not calling:
            return
        if name not in calling.tools:
            self.declined = True
            return
        self._add_text(self.stops.flush())
        call = self._unfinished or Call(self.calls, calling.dialect.new_id(), name, "")
        if calls and calls[-1].index == call.index:
            calls[-1] = replace(call, arguments=calls[-1].arguments + piece)
        elif piece or not self._unfinished:
            calls.append(replace(call, arguments=piece))
        self._unfinished = None if whole else call
        if whole:
            self.calls += 1
            self._space = self._space or "\n"
            self._has_last_call = calling.one_call or calling.dialect.between is None
