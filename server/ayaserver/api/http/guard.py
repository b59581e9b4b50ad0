"""What every route gets, also those that KServe adds: the limits on bodies."""

import asyncio
import re
from collections.abc import Awaitable
from typing import TypeVar

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ayaserver.api import executors
from ayaserver.api.http.kserve_bodies import JSON_LENGTH, check_values, plain_inference
from ayaserver.api.http.responses import record_of, refusal
from ayaserver.api.http.uploads import Uploads, client_left
from ayaserver.api.record import CLIENT_ID, Record
from ayaserver.api.service import Service
from ayaserver.errors import RequestError
from ayaserver.tasks import cancelling

T = TypeVar("T")

# Starlette's routes also match a path with a line break at its end.
_INFER = re.compile(r"/v2/models/.*/infer$", re.DOTALL)
_EXPLAIN = re.compile(r"/v1/models/.*:explain$", re.DOTALL)


class BodyGuard:
    """Hands each route its whole body at once, if it came within the limits."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service, self._uploads = app, service, Uploads()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] in ("GET", "HEAD"):  # they read no body
            await self._app(scope, receive, send)
            return
        record = record_of(scope)
        try:
            body = await self._uploads.read(Headers(scope=scope), receive)
            if _INFER.match(scope["path"]) or _EXPLAIN.match(scope["path"]):
                with self._uploads.held(body):
                    fitting = _fit_for_kserve(body, scope)
                    if (fitted := await _while_client_stays(fitting, receive, record)) is None:
                        raise client_left()
                body = fitted
        except RequestError as error:
            await refusal(error, record, self._service)(scope, receive, send)
            return
        except asyncio.CancelledError:  # by the server, at the end of its grace period
            stopping = RequestError("The server is stopping.", status=503, code="shutting_down")
            await refusal(stopping, record, self._service)(scope, receive, send)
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
    else:
        headers = MutableHeaders(scope=scope)
        body = await executors.run(executor, plain_inference, body, headers.get(JSON_LENGTH))
        del headers[JSON_LENGTH]
        headers["content-type"] = "application/json"
    return body


async def _while_client_stays(work: Awaitable[T], receive: Receive, record: Record) -> T | None:
    """After the body, the only message left is the one that says the client has gone."""
    token = CLIENT_ID.set(record.client_id)
    answer, left = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    CLIENT_ID.reset(token)  # the task has its own copy
    async with cancelling(answer, left):
        await asyncio.wait((answer, left), return_when=asyncio.FIRST_COMPLETED)
        return answer.result() if answer.done() else None
