"""What replies of every route share."""

from collections.abc import Iterable
from urllib.parse import quote

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from ayaserver.api.formats import format_at
from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.errors import RequestError

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


def record_of(scope: Scope) -> Record:
    path, headers = scope["path"], Headers(scope=scope)
    record = Record(path, format_at(path).id_prefix, headers.get("x-request-id"))
    record.method, record.user_agent = scope["method"], headers.get("user-agent", "")[:200]
    return record


def refusal(error: RequestError, record: Record, service: Service) -> Response:
    """Log and count a request that reaches no handler."""
    record.fail(error)
    service.report(record)
    response = error_response(error, record.path)
    response.raw_headers += id_headers(record)
    return response


def error_response(error: RequestError, path: str) -> Response:
    body = msgspec.json.encode(format_at(path).error_body(error))
    return Response(body, error.status, _HEADERS.get(error.status), "application/json")


def id_headers(record: Record) -> list[tuple[bytes, bytes]]:
    """OpenAI's clients read the first, and Anthropic's the second."""
    return [(name, record.id.encode()) for name in (b"x-request-id", b"request-id")]


def ignored_header(names: Iterable[str]) -> str:
    """The value of X-Ignored-Fields."""
    return ",".join(quote(name[:64], safe="")[:64] for name in names)
