"""The log: one line per event, as text or JSON, and one line per start-up stage."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from ayaserver.units import GIB

log = logging.getLogger("ayaserver")

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def redact(text: str) -> str:
    """Hide the user and password of each URL. Libraries quote URLs in their errors."""
    return _CREDENTIALS.sub("***@", text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__(datefmt="%Y-%m-%dT%H:%M:%S%z")
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        return redact(self._line(record))

    def _line(self, record: logging.LogRecord) -> str:
        when, message = self.formatTime(record, self.datefmt), record.getMessage()
        fields = getattr(record, "fields", {})
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self.as_json:
            line = {"time": when, "level": record.levelname, "message": message, **fields}
            return json.dumps(line | ({"traceback": trace} if trace else {}))
        pairs = "".join(f" {name}={json.dumps(value)}" for name, value in fields.items())
        # Indenting keeps a line break inside a message from passing as a new event.
        body = "\n    ".join(f"{message}{pairs}\n{trace}".splitlines())
        return f"{when} {record.levelname} {body}"


def configure(log_format: str, log_level: str = "info") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    level = logging.getLevelNamesMapping()[log_level.upper()]
    # Below warnings, libraries log URLs, headers and prompts.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(level)


def is_json() -> bool:
    formatters = (handler.formatter for handler in logging.root.handlers)
    return any(isinstance(each, _Formatter) and each.as_json for each in formatters)


def event(message: str, **fields: object) -> None:
    """Log a message with fields, which are quoted and so may hold users' text."""
    log.info(message, extra={"fields": fields})


@contextmanager
def stage(name: str) -> Iterator[dict[str, object]]:
    """Log a stage's time and memory when it ends, with whatever it adds to the yielded fields."""
    started = time.monotonic()
    fields: dict[str, object] = {}
    yield fields
    event(
        f"{name} done",
        stage=name,
        seconds=round(time.monotonic() - started, 2),
        host_gib=round(host_bytes() / GIB, 2),
        gpu_gib=round(_gpu_bytes() / GIB, 2),
        **fields,
    )


def host_bytes(pid: int | None = None) -> int:
    """A process's anonymous memory. It counts against a pod's limit, unlike mapped files."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared


def _gpu_bytes() -> int:
    # Logging must neither import torch nor initialise a GPU.
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not hasattr(cuda, "memory_reserved") or not cuda.is_initialized():
        return 0
    return sum(cuda.memory_reserved(index) for index in range(cuda.device_count()))
