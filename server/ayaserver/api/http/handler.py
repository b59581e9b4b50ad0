"""One request, over plain ASGI: a token's way to the socket is kept short."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from ayaserver.api import limits
from ayaserver.api.http.responses import error_response, id_headers, ignored_header, record_of
from ayaserver.api.http.send_buffer import SendBuffer
from ayaserver.api.record import CLIENT_LEFT, Record
from ayaserver.api.reply import Reply
from ayaserver.api.service import Service
from ayaserver.api.wire import Writer
from ayaserver.errors import RequestError
from ayaserver.tasks import cancelling

Work = Callable[[bytes, Record], Awaitable[Reply | bytes]]  # from a body to its reply

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class _ClientGoneError(Exception):
    """Nobody is left to answer. The message says why, for the log."""


class RequestHandler:
    def __init__(
        self, service: Service, work: Work, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._service, self._work = service, work
        self._scope, self._receive, self._send = scope, receive, send
        self._record = record_of(scope)
        if service.tracer:
            headers = Headers(scope=scope)
            self._record.trace_headers = {
                name: headers.get(name, "") for name in ("traceparent", "tracestate")
            }
        self._buffer = SendBuffer(send)
        self._writer: Writer | None = None  # once the reply has begun

    async def run(self) -> None:
        delivery = asyncio.create_task(self._buffer.deliver())
        async with cancelling(delivery):
            try:
                body = (await self._receive())["body"]  # `BodyGuard` has read it whole
                await self._answer_while_client_stays(body, delivery)
            except _ClientGoneError as error:
                if self._record.error is None:
                    self._record.status, self._record.error = CLIENT_LEFT, str(error)
            except asyncio.CancelledError:
                # The server cancels what outlasts its grace period.
                message = "The server shut down before the answer was finished."
                await self._fail(RequestError(message, status=503, code="shutting_down"))
            finally:
                self._buffer.clear()
                self._service.report(self._record)

    async def _answer_while_client_stays(self, body: bytes, delivery: asyncio.Task[None]) -> None:
        answer = asyncio.create_task(self._answer(body, delivery))
        # After the body, the only message left is the one that says the client has gone.
        left = asyncio.ensure_future(self._receive())
        async with cancelling(answer, left):
            while True:
                await asyncio.wait(
                    (answer, left),
                    timeout=limits.STALL_SECONDS / 4,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if answer.done():
                    return answer.result()
                if delivery.done():  # the end of a reply also sets `left`
                    return delivery.result()
                if left.done():
                    raise _ClientGoneError("client_left")
                if self._buffer.blocked_seconds > limits.STALL_SECONDS:
                    raise _ClientGoneError("client_stalled")

    async def _answer(self, body: bytes, delivery: asyncio.Task[None]) -> None:
        try:
            reply = await self._work(body, self._record)
            if isinstance(reply, bytes):
                await self._start(200, _headers(reply))
                await self._send({"type": "http.response.body", "body": reply})
                return
            async with aclosing(reply.parts()) as parts:
                async for part in parts:
                    if not self._writer:
                        await self._start(200, _STREAM_HEADERS if reply.stream else _headers(part))
                        self._writer = reply.writer
                    self._buffer.put(part)
        except Exception as error:
            await self._fail(self._record.explain(error))
        if self._writer:
            self._buffer.end()
            await delivery

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        headers = [*headers, *id_headers(self._record)]
        if self._record.ignored:
            headers.append((b"x-ignored-fields", ignored_header(self._record.ignored).encode()))
        if self._record.truncated_tokens:
            headers.append((b"x-truncated-tokens", b"%d" % self._record.truncated_tokens))
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _fail(self, error: RequestError) -> None:
        self._record.fail(error)
        if self._writer:
            self._buffer.end(self._writer.failure(error))
        else:
            response = error_response(error, self._scope["path"])
            await self._start(error.status, response.raw_headers)
            await self._send({"type": "http.response.body", "body": response.body})


def _headers(whole_reply: bytes) -> list[tuple[bytes, bytes]]:
    return [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(whole_reply))]
