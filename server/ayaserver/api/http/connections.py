"""Limits on what comes before and after a request: sockets, headers, and replies left unread.

uvicorn has none of these, so its protocol is extended, and connections are accepted here.
"""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, NoReturn

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from ayaserver.api import limits
from ayaserver.api.http.responses import error_response
from ayaserver.errors import RequestError
from ayaserver.tasks import cancel

_TICK_SECONDS = 1.0
_OTHER_DESCRIPTORS = 128  # files, pipes and gRPC's connections
_KEPT_FOR_PROBES = 16


class Connection(HttpToolsProtocol):
    """Its clocks count ticks, so that a suspended server does not blame its clients."""

    def __init__(self, acceptor: "Acceptor", sock: socket.socket, **uvicorn: Any) -> None:
        super().__init__(**uvicorn)
        self._acceptor, self._socket = acceptor, sock
        self.app = partial(acceptor.let_in, self.app)
        self._cycles: list[RequestResponseCycle] = []
        self._head_bytes = self._unsent = 0
        self._expects_head = True
        self._waited = self._stalled = 0.0
        self._problem: RequestError | None = None
        self._refused = False

    @property
    def is_answering(self) -> bool:
        """False while the server waits for the client: for a request, or the rest of a body."""
        return any(not (each.response_complete or each.more_body) for each in self._cycles)

    def drop(self) -> None:
        self._acceptor.connections.pop(self, None)
        if self.transport:
            self.transport.abort()
        else:  # in its TLS handshake
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def tick(self) -> None:
        if not self.transport:
            return
        unsent = self.transport.get_write_buffer_size()
        self._stalled = self._stalled + _TICK_SECONDS if 0 < unsent == self._unsent else 0
        self._unsent = unsent
        if not unsent and not self._cycles:
            self._waited += _TICK_SECONDS
        patience = limits.HEADER_SECONDS + (0 if self._expects_head else self.timeout_keep_alive)
        if self._stalled > limits.STALL_SECONDS:
            self.drop()
        elif self._waited > patience and self._expects_head and not self._refused:
            message = f"The headers did not arrive within {limits.HEADER_SECONDS} seconds."
            self._refuse(RequestError(message, status=408, code="header_timeout"))
        elif self._waited > patience:
            self.drop()

    def data_received(self, data: bytes) -> None:
        while data and not self._refused and not self.transport.is_closing():
            room = limits.HEADER_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)  # the parser's callbacks take back what was not headers
            super().data_received(piece)
            if self._head_bytes >= limits.HEADER_BYTES:
                message = f"The URL and headers have more than {limits.HEADER_BYTES} bytes."
                self._refuse(RequestError(message, status=431, code="headers_too_large"))

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= limits.PIPELINED:
            self._stop_parsing("Too many requests were sent without waiting for an answer.", 429)
        if not self._expects_head:
            self._expects_head, self._waited = True, 0
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= limits.HEADERS:
            message = f"The request has more than {limits.HEADERS} headers."
            self._stop_parsing(message, 431, "headers_too_large")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._cycles.append(self.cycle)
        self._head_bytes, self._expects_head, self._waited = 0, False, 0
        self._acceptor.note_activity(self)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._cycles = [each for each in self._cycles if not each.response_complete]
        self._acceptor.note_activity(self)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._acceptor.connections.pop(self, None)
        for cycle in self._cycles:  # uvicorn would tell only the last of pipelined requests
            cycle.disconnected = True
            cycle.message_event.set()
        self._cycles = []
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        self._refuse(self._problem or RequestError(msg, code="invalid_http"))

    def _stop_parsing(self, message: str, status: int, code: str | None = None) -> NoReturn:
        self._problem = RequestError(message, status=status, code=code)
        raise self._problem

    def _refuse(self, error: RequestError) -> None:
        """Answer, and then listen for a while: closing on unread input would lose the answer."""
        if self._refused or self.transport.is_closing():
            return
        self._refused, self._expects_head, self._waited = True, True, 0
        if self.is_answering or any(each.response_started for each in self._cycles):
            self.drop()
            return
        body = bytes(error_response(error, "").body)
        head = (
            f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\nconnection: close\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        if self._cycles or error.status == 408:
            self.transport.close()
        elif self.transport.can_write_eof():
            self.transport.write_eof()


class Acceptor:
    """At the limit on connections, the one that has kept us waiting longest makes room."""

    def __init__(self, listener: socket.socket, tls: ssl.SSLContext | None, **uvicorn: Any) -> None:
        self.connections: dict[Connection, None] = {}  # the one silent for longest first
        self._listener, self._tls = listener, tls
        self._connect: Callable[[socket.socket], Connection] = partial(Connection, self, **uvicorn)
        self._limit = min(limits.CONNECTIONS, max(_descriptors() - _OTHER_DESCRIPTORS, 32))
        self._handshakes: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())

    def close(self) -> None:
        """With `wait_closed`, this is how uvicorn ends a listener."""
        self._accepting.cancel()

    async def wait_closed(self) -> None:
        await asyncio.wait([self._accepting])

    def note_activity(self, connection: Connection) -> None:
        if connection in self.connections:
            self.connections[connection] = self.connections.pop(connection)

    async def let_in(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        most = self._limit - _KEPT_FOR_PROBES
        crowded = len(self.connections) > most and scope["method"] == "POST"
        if crowded and sum(each.is_answering for each in self.connections) > most:
            message = f"All {most} connections are being answered. Try again shortly."
            error = RequestError(message, status=429, code="too_many_connections")
            app = error_response(error, scope["path"])
        await app(scope, receive, send)

    async def _accept(self) -> None:
        loop, ticking = asyncio.get_running_loop(), asyncio.create_task(self._tick())
        try:
            while True:
                try:
                    sock, _ = await loop.sock_accept(self._listener)
                except OSError:  # something else has taken the descriptors
                    self._make_room()
                    await asyncio.sleep(0.01)
                    continue
                if len(self.connections) >= self._limit:
                    self._make_room()
                connection = self._connect(sock)
                self.connections[connection] = None
                self._handshakes.add(task := asyncio.create_task(self._open(connection, sock)))
                task.add_done_callback(self._handshakes.discard)
                await asyncio.sleep(0)  # a flood of connections must not pause the streams
        finally:
            self._listener.close()
            await cancel(ticking, *self._handshakes)

    async def _open(self, connection: Connection, sock: socket.socket) -> None:
        seconds = limits.HEADER_SECONDS if self._tls else None
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, sock, ssl=self._tls, ssl_handshake_timeout=seconds
            )
        except OSError:
            self.connections.pop(connection, None)
            sock.close()

    def _make_room(self) -> None:
        if self.connections:
            waiting = (each for each in self.connections if not each.is_answering)
            next(waiting, next(reversed(self.connections))).drop()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for connection in list(self.connections):
                connection.tick()


def _descriptors() -> int:
    """Raise this process's limit on open files as far as it needs and may, and return it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, min(hard, limits.CONNECTIONS + _OTHER_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted
