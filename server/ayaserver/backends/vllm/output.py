"""Brings what vLLM's processes print into our log, and finds the error that started a failure."""

import contextlib
import logging
import os
import re
import threading
import time

from ayaserver import logs

# As in "(EngineCore pid=7) INFO 01-31 12:00:00 [core.py:114] text". Each part may be absent.
_LINE = re.compile(
    r"(?:\([^()]+ pid=\d+\) )*(?:(?P<level>[A-Z]+) [\d-]+ [\d:]+ \[[^\]]+\] ?)?(?P<text>.*)"
)
_EXCEPTION = re.compile(r"(?:[\w.]+\.)?(\w*(?:Error|Exception)\b(?::.*)?)")
_FAILURE_SECONDS = 60  # errors this close together are one failure, and the first is its cause


class VllmOutput:
    def __init__(self, log_format: str, log_level: str) -> None:
        """Redirect the output of this process, and so of its children, but not our own log."""
        with contextlib.redirect_stderr(os.fdopen(os.dup(2), "w")):
            logs.configure(log_format, log_level)
        # A library that vLLM imports silences the root logger's handlers.
        logs.log.handlers, logging.root.handlers = logging.root.handlers, []
        logs.log.propagate = False
        reader, writer = os.pipe()
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.close(writer)
        self._cause: str | None = None
        self._cause_at = self._line_at = 0.0
        threading.Thread(target=self._relay, args=(reader,), daemon=True).start()

    def settle(self) -> None:
        """Wait for lines that are on their way, so that the reason for failing is logged last."""
        self._line_at = time.monotonic()
        deadline = self._line_at + 2
        while time.monotonic() < min(self._line_at + 0.2, deadline):
            time.sleep(0.05)

    def root_cause(self) -> str | None:
        """vLLM raises only "see the root cause above", which a termination log cannot show."""
        self.settle()
        return self._cause if time.monotonic() - self._cause_at < _FAILURE_SECONDS else None

    def _relay(self, reader: int) -> None:
        with open(reader, encoding="utf-8", errors="replace") as lines:  # \r ends a line too
            for line in lines:
                self._line_at = now = time.monotonic()
                level, text = read_line(line)
                error = _EXCEPTION.fullmatch(text) if level >= logging.ERROR else None
                if error and (self._cause is None or now - self._cause_at > _FAILURE_SECONDS):
                    self._cause, self._cause_at = error[1], now
                if text.strip() and "%|" not in text:  # not a progress bar
                    logs.log.log(level, "vLLM: %s", text)


def read_line(line: str) -> tuple[int, str]:
    match = _LINE.match(line.rstrip())
    assert match
    return logging.getLevelNamesMapping().get(match["level"], logging.INFO), match["text"]
