"""What every route gets, also those that KServe adds: the API key and the limits on bodies."""

import asyncio
import re
from collections.abc import Awaitable

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ayaserver.api import executors
from ayaserver.api.callers import CALLER
from ayaserver.api.formats import format_at
from ayaserver.api.http.keys import Keys
from ayaserver.api.http.kserve_bodies import JSON_LENGTH, check_values, plain_inference
from ayaserver.api.http.responses import error_response
from ayaserver.api.http.uploads import Uploads
from ayaserver.api.record import CLIENT_ID, Record
from ayaserver.api.service import Service
from ayaserver.errors import RequestError
from ayaserver.tasks import cancelling

_PROBES = re.compile(
    r"/|/metrics|/health|/openai/health|/v2/health/(live|ready)"
    r"|/v1/models/[^/]+|/v2/models/[^/]+/ready"
)
# Starlette's routes also match a path with a line break at its end.
_INFER = re.compile(r"/v2/models/.*/infer$", re.DOTALL)
_EXPLAIN = re.compile(r"/v1/models/.*:explain$", re.DOTALL)


class KeyGuard:
    """Closes every route but probes and metrics."""

    def __init__(self, app: ASGIApp, service: Service, keys: Keys) -> None:
        self._app, self._service, self._keys = app, service, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or self._is_probe(scope):
            await self._app(scope, receive, send)
            return
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        caller = scheme.lower() == "bearer" and self._keys.find(key.strip().encode("latin-1"))
        if not caller:
            error = RequestError(
                "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.",
                status=401,
                code="invalid_api_key",
            )
            await _refusal(error, _record(scope), self._service)(scope, receive, send)
            return
        token = CALLER.set(caller)
        try:
            await self._app(scope, receive, send)
        finally:
            CALLER.reset(token)

    def _is_probe(self, scope: Scope) -> bool:
        path, prefix = scope["path"], self._service.settings.openai_route_prefix
        probe = _PROBES.fullmatch(path) or path == f"{prefix}/health"
        return bool(probe) and scope["method"] in ("GET", "HEAD")


class BodyGuard:
    """Hands each route its whole body at once, if it came within the limits."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service, self._uploads = app, service, Uploads()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD"):  # they read no body
            await self._app(scope, receive, send)
            return
        record = _record(scope)
        try:
            body = await self._uploads.read(Headers(scope=scope), receive)
            with self._uploads.held(body):
                body = await _fit_for_kserve(body, scope)
        except RequestError as error:
            await _refusal(error, record, self._service)(scope, receive, send)
            return
        except asyncio.CancelledError:  # by the server, at the end of its grace period
            stopping = RequestError("The server is stopping.", status=503, code="shutting_down")
            await _refusal(stopping, record, self._service)(scope, receive, send)
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        with self._uploads.held(body):
            answer = self._app(scope, replay, send)
            if _INFER.match(scope["path"]):
                answer = _while_client_stays(answer, receive, record)
            await answer


async def _fit_for_kserve(body: bytes, scope: Scope) -> bytes:
    executor = executors.for_body(len(body))
    if _EXPLAIN.match(scope["path"]):
        await executors.run(executor, check_values, body)
    elif _INFER.match(scope["path"]):
        headers = MutableHeaders(scope=scope)
        body = await executors.run(executor, plain_inference, body, headers.get(JSON_LENGTH))
        del headers[JSON_LENGTH]
        headers["content-type"] = "application/json"
    return body


async def _while_client_stays(work: Awaitable[None], receive: Receive, record: Record) -> None:
    """After the body, the only message left is the one that says the client has gone."""
    token = CLIENT_ID.set(record.client_id)
    answer, left = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    CLIENT_ID.reset(token)  # the task has its own copy
    async with cancelling(answer, left):
        await asyncio.wait((answer, left), return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            answer.result()


def _record(scope: Scope) -> Record:
    path = scope["path"]
    return Record(path, format_at(path).id_prefix, Headers(scope=scope).get("x-request-id"))


def _refusal(error: RequestError, record: Record, service: Service) -> ASGIApp:
    record.fail(error)
    service.report(record)
    response = error_response(error, record.path)
    response.headers["x-request-id"] = record.id
    if error.status == 408:
        response.headers["connection"] = "close"
    return response
