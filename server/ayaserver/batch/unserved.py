"""Tells a slip in one line's `model` from a name that would fail the whole file."""

from dataclasses import replace
from typing import Any

from ayaserver.batch.lines import Line
from ayaserver.batch.results import ResultFile
from ayaserver.errors import StartupError

MOST_HELD = 1000


class UnservedModels:
    """Holds back refusals of a line's model until another line has been answered."""

    def __init__(self, results: ResultFile) -> None:
        self._results = results
        self._held: list[tuple[Line, int, Any]] = []
        self._answered = False

    def add_reply(self, line: Line, status: int, body: Any) -> None:
        if status == 404 and not self._answered:
            self._held.append((replace(line, body={}), status, body))
            if len(self._held) >= MOST_HELD:
                self.require_none()
            return
        self._results.add_reply(line, status, body)
        self._answered |= status == 200
        while self._answered and self._held:
            self._results.add_reply(*self._held.pop())

    def require_none(self) -> None:
        if self._held:
            line, _, body = self._held[0]
            raise StartupError(
                f"No line was answered. Line {line.number}: {body['error']['message']} Correct "
                "'model' in --input, or serve that name with --model_name or --lora_modules, and "
                "start again: such lines have no result yet."
            )
