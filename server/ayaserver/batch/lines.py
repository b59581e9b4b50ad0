"""Reads OpenAI's batch JSONL, one line at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ayaserver.api import formats, limits
from ayaserver.api.body import JSON_RULES, BodyError, MalformedError, NoObjectError, parse_body
from ayaserver.batch.digests import digest, with_integers, with_sorted_keys
from ayaserver.batch.source import ONE_OBJECT, SHAPE, Source
from ayaserver.errors import RequestError

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PRIORITY = 100
_FIELDS = ("custom_id", "method", "url", "body")
_STREAMING = ("stream", "stream_options")


@dataclass
class Line:
    number: int
    # Of what it says, so that a line is known again wherever it has moved. Results get the first.
    # Those that 0.2.0 stored hold the second, which depends on the order of the keys.
    digests: tuple[int, ...] = ()
    custom_id: str | int | None = None
    path: str = ""
    body: dict[str, Any] = field(default_factory=dict)
    fault: RequestError | None = None
    ignored: list[str] = field(default_factory=list)  # the names of fields without effect
    fingerprint: str = ""  # of the model that is to answer it
    max_model_len: int | None = None  # of that model, if it is known
    is_served: bool = True  # that model is listed


def read_lines(source: Source) -> Iterator[Line]:
    used_ids: set[int] = set()
    for number, text in source:
        line = Line(number)
        try:
            _fill(line, _parse(text), used_ids)
        except RequestError as fault:
            line.fault, line.digests = fault, (digest(number, text),)
        yield line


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
        return ONE_OBJECT
    if isinstance(error, MalformedError):
        return f"The line is not JSON: {error.cause}, at column {error.column}. {JSON_RULES}"
    return f"The line {error.problem}"


def _fill(line: Line, given: dict[str, Any], used_ids: set[int]) -> None:
    custom_id, body = with_integers(given.get("custom_id")), given.get("body")
    if type(custom_id) not in (str, int):  # with true, the output could not be resumed from
        message = f"'custom_id' is required, and must be a text or an integer, as in {SHAPE}."
        raise RequestError(message, code="missing_parameter")
    line.custom_id = custom_id
    if not isinstance(body, dict):
        raise RequestError(f"'body' must be an object, as in {SHAPE}.", code="missing_parameter")
    if str(given.get("method") or "POST").strip().upper() != "POST":
        raise RequestError("'method' must be POST.", code="invalid_method")
    url = str(given.get("url") or (CHAT if "messages" in body else COMPLETIONS))
    line.path = "/v1/" + url.strip().strip("/").lower().removeprefix("openai/").removeprefix("v1/")
    if line.path not in formats.BY_PATH:
        message = f"'url' must be one of {', '.join(formats.BY_PATH)}."
        raise RequestError(message, code="invalid_url")
    if (used := digest(custom_id)) in used_ids:
        raise RequestError("An earlier line has this 'custom_id'.", code="duplicate_custom_id")
    used_ids.add(used)
    plain = with_integers(body)
    line.digests = tuple(digest(custom_id, line.path, b) for b in (with_sorted_keys(plain), plain))
    line.ignored = [name[:64] for name in given if name not in _FIELDS]
    line.body = {name: value for name, value in body.items() if name not in _STREAMING}
    if body.get("priority") is None:
        line.body["priority"] = PRIORITY
