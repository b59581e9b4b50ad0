"""Reads OpenAI's batch JSONL, one line at a time, however it was saved."""

import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TextIO

import webencodings

from ayaserver.api import limits
from ayaserver.api.http.body import JSON_RULES, BodyError, MalformedError, NoObjectError, parse_body
from ayaserver.errors import RequestError, StartupError
from ayaserver.textfiles import unreadable

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PRIORITY = 100
_FIELDS = ("custom_id", "method", "url", "body")
_STREAMING = ("stream", "stream_options")
_SHAPE = '{"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {...}}'
_ONE_OBJECT = f"Each request must be one JSON object on one line, such as {_SHAPE}."


@dataclass
class Line:
    number: int
    digest: int  # of what it says, so that a line is known again wherever it has moved
    custom_id: str | int | None = None
    path: str = ""
    body: dict[str, Any] = field(default_factory=dict)
    fault: RequestError | None = None
    ignored: list[str] = field(default_factory=list)  # the names of fields without effect


def digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(parts).encode(), digest_size=10).digest())


def _with_integers(value: Any) -> Any:
    """`value` with 2 for each 2.0. Stored results hold the digests of lines in this form."""

    def number(text: str) -> float | int:
        exact = float(text)
        return int(exact) if exact.is_integer() and abs(exact) < 2**53 else exact

    return json.loads(json.dumps(value), parse_float=number)


def count_lines(path: str) -> int:
    return sum(1 for _ in _texts(path))


def read_lines(path: str) -> Iterator[Line]:
    used_ids: set[int] = set()
    for number, text in _texts(path):
        line = Line(number, 0)
        try:
            _fill(line, _parse(text), used_ids)
        except RequestError as fault:
            line.fault, line.digest = fault, digest(number, text)
        yield line


def _texts(path: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number. One that is too long is cut."""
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


def _parse(text: str) -> dict[str, Any]:
    if len(text) > limits.BODY_BYTES:
        message = f"The line is over {limits.BODY_BYTES // 2**20} MiB, a request's limit."
        raise RequestError(message, code="limit_exceeded")
    try:
        return parse_body(text.encode(errors="surrogateescape"))
    except BodyError as error:
        raise RequestError(_describe(error, text), code=error.code) from None


def _describe(error: BodyError, text: str) -> str:
    if isinstance(error, NoObjectError) or text.strip() in ("[", "{"):
        return _ONE_OBJECT
    if isinstance(error, MalformedError):
        return f"The line is not JSON: {error.cause}, at column {error.column}. {JSON_RULES}"
    return f"The line {error.problem}"


def _fill(line: Line, given: dict[str, Any], used_ids: set[int]) -> None:
    custom_id, body = _with_integers(given.get("custom_id")), given.get("body")
    if type(custom_id) not in (str, int):  # with true, the output could not be resumed from
        message = f"'custom_id' is required, and must be a text or an integer, as in {_SHAPE}."
        raise RequestError(message, code="missing_parameter")
    line.custom_id = custom_id
    if not isinstance(body, dict):
        raise RequestError(f"'body' must be an object, as in {_SHAPE}.", code="missing_parameter")
    if str(given.get("method") or "POST").upper() != "POST":
        raise RequestError("'method' must be POST.", code="invalid_method")
    url = str(given.get("url") or (CHAT if "messages" in body else COMPLETIONS))
    line.path = "/" + url.strip().strip("/").lower().removeprefix("openai/")
    if line.path not in (CHAT, COMPLETIONS):
        raise RequestError(f"'url' must be {CHAT} or {COMPLETIONS}.", code="invalid_url")
    if (used := digest(custom_id)) in used_ids:
        raise RequestError("An earlier line has this 'custom_id'.", code="duplicate_custom_id")
    used_ids.add(used)
    line.digest = digest(custom_id, line.path, _with_integers(body))
    line.ignored = [name[:64] for name in given if name not in _FIELDS]
    line.body = {name: value for name, value in body.items() if name not in _STREAMING}
    if body.get("priority") is None:
        line.body["priority"] = PRIORITY
