"""Finds the tool calls in a text that arrives in pieces."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace

from ayaserver.text.dialects.dialect import Dialect, Tool
from ayaserver.text.scanner import Scanner
from ayaserver.text.schemas.sets import SetFilter

_FENCE = "```"


@dataclass(frozen=True, kw_only=True)
class Calling:
    """Which calls an answer may make, and how."""

    dialect: Dialect
    tools: Mapping[str, Tool]
    one_call: bool = False
    exact: bool = False  # a grammar holds each call, from its opening on
    in_pieces: bool = False  # so it is passed on as it is written


class CallReader:
    """Unless it comes in pieces, a call is held until it is whole: a broken one is still text."""

    def __init__(
        self,
        calling: Calling,
        scanner: Scanner,
        say: Callable[[str], None],
        call: Callable[[str, str, bool], None],
    ) -> None:
        """`call` takes a name, more of the arguments, and whether these are now whole."""
        self._calling, self._scanner, self._say, self._call = calling, scanner, say, call
        self._name = ""
        self._held: list[str] = []
        self._sets: SetFilter | None = None

    def read(self) -> Generator[None, None, None]:
        dialect, scanner = self._calling.dialect, self._scanner
        if dialect.bare:
            self._say((yield from scanner.spaces()))
            if (yield from scanner.comes(dialect.call.start)):
                yield from self._read_list("")
        while opening := (yield from scanner.until((dialect.opening,), self._say)):
            yield from self._read_list(opening)

    def _read_list(self, opening: str) -> Generator[None, None, None]:
        """Read one call or several. From the first thing that is not a call, the rest is text."""
        dialect, scanner, made = self._calling.dialect, self._scanner, False
        scanner.record(opening)
        yield from scanner.skip(_FENCE, "json", "[")
        while (yield from scanner.comes(dialect.call.start)):
            if not (made := (yield from self._read_call())):
                break
            yield from scanner.skip(",")
            scanner.record()
        written = scanner.recorded()
        if made:
            yield from scanner.skip("]", _FENCE, dialect.closing)
        else:
            self._say(written)

    def _read_call(self) -> Generator[None, None, bool]:
        calling, dialect = self._calling, self._calling.dialect
        self._name, self._held, self._sets = "", [], None
        whole = yield from dialect.call.read(self._scanner, calling.tools, calling.exact, self._add)
        if whole and (self._name in calling.tools or self._name in dialect.no_call):
            self._call(self._name, "".join(self._held), True)
            return True
        return calling.in_pieces and self._name in calling.tools  # what was sent stays a call

    def _add(self, name: str, piece: str) -> None:
        tool = self._calling.tools.get(name)
        if tool and tool.has_sets:
            self._sets = self._sets or SetFilter(tool.schema)
            piece = self._sets.add(piece)
        self._name = name
        if tool and self._calling.in_pieces:
            self._call(name, piece, False)
        else:
            self._held.append(piece)


class LastCalls:
    """Passes thinking on, but holds back calls for as long as nothing has come after them."""

    def __init__(self, calling: Calling) -> None:
        self.calls: list[tuple[str, str]] = []  # names and arguments
        self._scanner, self._held, self._released, self._certain = Scanner(), "", 0, 0
        dialect = replace(calling.dialect, bare=False)
        tools = {name: Tool(tool.schema) for name, tool in calling.tools.items()}
        free = Calling(dialect=dialect, tools=tools)
        self._steps = CallReader(free, self._scanner, self._say, self._call).read()

    def add(self, piece: str, last: bool = False) -> str:
        """Return what is certain to be thinking."""
        self._held += piece
        self._scanner.text += piece
        self._scanner.ended = last
        next(self._steps, None)
        length, self._released = self._certain - self._released, self._certain
        text, self._held = self._held[:length], self._held[length:]
        return text

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

    def _say(self, text: str) -> None:
        if text:
            self._certain, self.calls = self._scanner.position, []

    def _call(self, name: str, arguments: str, _: bool) -> None:
        self.calls.append((name, arguments))
