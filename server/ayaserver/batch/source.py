"""The input as lines of text, however it was saved."""

import gzip
import hashlib
import io
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, TextIO

import webencodings

from ayaserver.api import limits
from ayaserver.errors import StartupError
from ayaserver.textfiles import unreadable

SHAPE = '{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {...}}'
ONE_OBJECT = f"Each request must be one JSON object on one line, such as {SHAPE}."
_HEAD_LINES = 20  # a file without a request among these is of another kind
_BLANK = " \t\n\ufeff"


class Source:
    """Iterates over each line that is not blank, with its number. One that is too long is cut."""

    def __init__(self, path: str) -> None:
        self._path, self._read = path, hashlib.blake2b()
        self._is_pipe = os.path.exists(path) and not os.path.isfile(path)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        texts, self._read = _texts(self._path), hashlib.blake2b()
        for number, text in itertools.chain(self._head(texts), texts):
            self._read.update(text.encode(errors="surrogatepass") + b"\n")
            yield number, text

    def count(self) -> int | None:
        return None if self._is_pipe else sum(1 for _ in self)

    def require_unchanged(self) -> None:
        """The file must still hold just the lines that were last read."""
        read = self._read.digest()
        self.count()
        if self._read.digest() != read:
            raise StartupError(
                f"--input {self._path} changed during the run. Start again to answer it as it is "
                "now: finished lines are kept."
            )

    def _head(self, texts: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
        """The lines up to the first that looks like a request."""
        head = []
        for number, text in itertools.islice(texts, _HEAD_LINES):
            head.append((number, text))
            bare = text.strip(_BLANK)
            if bare.startswith("{") and bare != "{":
                return head
            if bare.startswith("[") and not bare.endswith("]"):
                break
        if head:
            raise StartupError(f"--input {self._path} {_describe(head[0][1].strip(_BLANK))}")
        return head


def _describe(first: str) -> str:
    if first.startswith("["):
        return f"is a JSON array, not JSONL. {ONE_OBJECT} `jq -c '.[]'` converts an array."
    if first == "{":
        return f"is indented JSON, not JSONL. {ONE_OBJECT} `jq -c .` converts it."
    if re.search("[,;\t]", first):
        return f"looks like CSV, not JSONL. {ONE_OBJECT}"
    return f"is not JSONL. {ONE_OBJECT}"


def _texts(path: str) -> Iterator[tuple[int, str]]:
    try:
        with ExitStack() as files:
            file, number = _open(path, files), 0
            while text := file.readline(limits.BODY_BYTES + 1):
                number, rest = number + 1, text
                while rest and not rest.endswith("\n"):
                    rest = file.readline(2**20)
                if text.strip().strip("\ufeff").strip():
                    yield number, text.removesuffix("\n")
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise StartupError(f"--input {path} cannot be read: {reason}.") from None


def _open(path: str, files: ExitStack) -> TextIO:
    raw: Any = files.enter_context(open(path, "rb"))  # noqa: SIM115
    if raw.peek(2).startswith(b"\x1f\x8b"):
        raw = gzip.GzipFile(fileobj=raw)
    start, found = webencodings.decode(raw.peek(4)[:4], "utf-8")
    if "\0" in start:  # how UTF-32, or UTF-16 without its mark, comes out
        raise unreadable(f"--input {path}", "it holds NUL characters")
    # These codecs drop the mark. Bytes that are not UTF-8 are kept, to fail only their own line.
    is_utf8 = found is webencodings.UTF8
    encoding, errors = ("utf-8-sig", "surrogateescape") if is_utf8 else ("utf-16", "replace")
    return files.enter_context(io.TextIOWrapper(raw, encoding, errors))
