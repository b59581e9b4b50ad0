"""What every route gets, also those that KServe adds: the API key and the body limit."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ayaserver.api import limits
from ayaserver.api.exchange import error_response
from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.errors import RequestError

_PROBES = re.compile(
    r"/|/metrics|/health|/openai/health|/v2/health/(live|ready)"
    r"|/v1/models/[^/]+|/v2/models/[^/]+/ready"
)


class KeyGuard:
    """Closes every route but probes and metrics."""

    def __init__(self, app: ASGIApp, service: Service, key: str) -> None:
        self._app, self._service, self._key = app, service, key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or self._allows(scope):
            await self._app(scope, receive, send)
            return
        error = RequestError(
            "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.",
            status=401,
            code="invalid_api_key",
        )
        record = Record(scope["path"], Headers(scope=scope).get("x-request-id"))
        record.fail(error)
        self._service.report(record)
        await error_response(error, scope["path"])(scope, receive, send)

    def _allows(self, scope: Scope) -> bool:
        path, prefix = scope["path"], self._service.settings.openai_route_prefix
        probe = _PROBES.fullmatch(path) or path == f"{prefix}/health"
        if probe and scope["method"] in ("GET", "HEAD"):
            return True
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        given = key.strip().encode("latin-1")
        return scheme.lower() == "bearer" and hmac.compare_digest(given, self._key)


class BodyGuard:
    """Refuses a body that is too large, when a route reads it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        promised, received = int(headers.get("content-length", 0)), 0
        ours = scope["path"].endswith(("/completions", ":predict"))
        kserve_json = not ours and "inference-header-content-length" not in headers
        body = bytearray()

        async def counted() -> Message:
            nonlocal received
            _check_size(promised)
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received)
            if kserve_json:
                body.extend(message.get("body", b""))
                if not message.get("more_body"):
                    _check_values(body)
            return message

        await self._app(scope, counted, send)


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        # FastAPI turns any other exception from reading a body into a bare 400.
        message = f"The body has at least {size} bytes, and the limit is {limits.BODY_BYTES}."
        raise HTTPException(413, message)


def _check_values(body: bytearray) -> None:
    limit = limits.KSERVE_VALUES
    outside_strings = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * limit)[::2]
    if sum(part.count(b",") for part in outside_strings) >= limit:
        raise HTTPException(413, f"The body has more than {limit} values. Send one text prompt.")
