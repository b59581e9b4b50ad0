"""Stop strings in text that arrives in pieces."""

from collections.abc import Sequence


class StopStrings:
    """Passes text on, but for an ending that could still become a stop string.

    The stop string that is completed first wins, so how the text is cut up makes no difference.
    """

    def __init__(self, stops: Sequence[str], keep_stop: bool = False) -> None:
        self.matched: str | None = None
        self._stops = stops
        self._keep_stop = keep_stop
        self._initials = {stop[0] for stop in stops}
        self._held = ""

    @property
    def found(self) -> bool:
        return self.matched is not None

    def add(self, piece: str, armed: bool = True) -> str:
        """Return the text that is now safe to send. Unless `armed`, no stop ends in this piece."""
        if not self._stops:
            return piece
        text = self._held + piece
        if armed and (spans := self._spans(text)):
            end, start = min(spans)
            self.matched, self._held = text[start:end], ""
            return text[: end if self._keep_stop else start]
        safe = self._safe_length(text)
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """The end and start of each stop string's first match that reaches into the new piece."""
        old = len(self._held)
        return [
            (start + len(stop), start)
            for stop in self._stops
            if (start := text.find(stop, max(0, old - len(stop) + 1))) >= 0
        ]

    def _safe_length(self, text: str) -> int:
        for start, letter in enumerate(text):
            if letter in self._initials:
                ending = text[start:]
                if any(stop.startswith(ending) for stop in self._stops):
                    return start
        return len(text)
