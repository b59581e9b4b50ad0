"""Reads text that arrives in pieces as if it were all there.

Each method is a generator that yields while it needs more text, so a parser that calls them with
`yield from` cannot tell how the text was cut.
"""

import re
from collections.abc import Callable, Generator, Sequence

Waiting = Generator[None, None, str]

# Outside strings: brackets, a quote, and whatever cannot be JSON, such as a closing marker.
_OUTSIDE = re.compile(r"[^\w\s,:.+-]")
_INSIDE = re.compile(r'["\\]')


class Scanner:
    def __init__(self) -> None:
        self.text = ""  # what has arrived, and is not yet taken
        self.ended = False
        self.position = 0  # how much has been taken
        self._record: list[str] | None = None

    def record(self, first: str = "") -> None:
        """Keep what is taken from here on, until `recorded`."""
        self._record = [first]

    def recorded(self) -> str:
        record, self._record = self._record or [], None
        return "".join(record)

    def peek(self) -> Waiting:
        """Return the next character, or nothing at the end."""
        while not (self.text or self.ended):
            yield
        return self.text[:1]

    def spaces(self) -> Waiting:
        taken = ""
        while (yield from self.peek()).isspace():
            taken += self._take(len(self.text) - len(self.text.lstrip()))
        return taken

    def comes(self, word: str) -> Generator[None, None, bool]:
        while len(self.text) < len(word) and word.startswith(self.text) and not self.ended:
            yield
        return self.text.startswith(word)

    def take(self, word: str) -> Waiting:
        """Take and return `word`, if it comes next."""
        return self._take(len(word)) if (yield from self.comes(word)) else ""

    def skip(self, *words: str) -> Generator[None, None, None]:
        """Take those of `words` that come next, in this order, and the white space around them."""
        yield from self.spaces()
        for word in words:
            yield from self.take(word)
            yield from self.spaces()

    def until(self, words: Sequence[str], send: Callable[[str], None]) -> Waiting:
        """Send text on up to the first of `words`. Take and return that, or nothing at the end."""
        initials = {word[0] for word in words}
        while True:
            start, word = self._find(words, initials)
            send(self._take(start))
            if word or self.ended:
                return self._take(len(word))
            yield

    def before(self, *words: str) -> Generator[None, None, str | None]:
        """Take all up to and with the first of `words`. Return what came before, if one came."""
        pieces: list[str] = []
        return "".join(pieces) if (yield from self.until(words, pieces.append)) else None

    def json_object(self, send: Callable[[str], None]) -> Generator[None, None, None]:
        """Send text on from a `{` to its partner, or as far as it could be JSON."""
        depth = 0
        while (yield from self.peek()):
            found = _OUTSIDE.search(self.text)
            send(self._take(found.start() if found else len(self.text)))
            if not found:
                continue
            if found[0] not in '"{}[]':
                break
            send(self._take(1))
            if found[0] == '"':
                yield from self._rest_of_string(send)
            elif not (depth := depth + (1 if found[0] in "{[" else -1)):
                break

    def _rest_of_string(self, send: Callable[[str], None]) -> Generator[None, None, None]:
        while (yield from self.peek()):
            found = _INSIDE.search(self.text)
            send(self._take(found.end() if found else len(self.text)))
            if found and found[0] == '"':
                break
            if found:
                send(self._take(len((yield from self.peek()))))

    def _find(self, words: Sequence[str], initials: set[str]) -> tuple[int, str]:
        """Where a word starts, and which; or where one may yet start, and nothing."""
        text = self.text
        for start, letter in enumerate(text if words else ""):
            for word in words if letter in initials else ():
                if text.startswith(word, start):
                    return start, word
                if not self.ended and word.startswith(text[start : start + len(word)]):
                    return start, ""
        return len(text), ""

    def _take(self, length: int) -> str:
        taken, self.text = self.text[:length], self.text[length:]
        self.position += length
        if self._record is not None:
            self._record.append(taken)
        return taken
