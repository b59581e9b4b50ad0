"""What replies of every route share."""

from collections.abc import Iterable
from urllib.parse import quote

import msgspec
from starlette.responses import Response

from ayaserver.api.formats import format_at
from ayaserver.errors import RequestError

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}


def error_response(error: RequestError, path: str) -> Response:
    body = msgspec.json.encode(format_at(path).error_body(error))
    return Response(body, error.status, _HEADERS.get(error.status), "application/json")


def ignored_header(names: Iterable[str]) -> str:
    """The value of X-Ignored-Fields."""
    return ",".join(quote(name[:64], safe="")[:64] for name in names)
