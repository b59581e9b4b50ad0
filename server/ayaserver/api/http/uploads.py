"""Reads bodies within the limits on their size, their time, and the memory that all take."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.datastructures import Headers
from starlette.types import Receive

from ayaserver.api import limits
from ayaserver.api.callers import CALLER
from ayaserver.api.record import CLIENT_LEFT
from ayaserver.errors import RequestError

_SMALL_BYTES = 2**14  # never refused for lack of room, since the connections bound their sum


class _Upload:
    def __init__(self) -> None:
        self.key, self.data = CALLER.get().name, bytearray()
        self.deadline = asyncio.timeout(limits.BODY_SECONDS)
        self.crowded_out = False


class Uploads:
    def __init__(self) -> None:
        self._unfinished: dict[_Upload, None] = {}  # the oldest first
        self._bytes: Counter[str] = Counter()  # by key

    async def read(self, headers: Headers, receive: Receive) -> bytes:
        if headers.get("content-encoding", "identity").lower() != "identity":
            message = "Compressed bodies are not supported. Send it without Content-Encoding."
            raise RequestError(message, status=415, code="unsupported_encoding")
        check_size(int(headers.get("content-length", 0)))
        upload = _Upload()
        self._unfinished[upload] = None
        try:
            async with upload.deadline:
                await self._fill(upload, receive)
            if not upload.crowded_out:
                return bytes(upload.data)
        except TimeoutError:
            if not upload.crowded_out:
                message = f"The body did not arrive within {limits.BODY_SECONDS} seconds."
                raise RequestError(message, status=408, code="body_timeout") from None
        finally:
            self._drop(upload)
        raise RequestError(
            f"The bodies of open requests fill their {limits.BODY_BYTES_IN_ALL} bytes. Try again "
            "shortly, and send the body without pauses.",
            status=429,
            code="too_many_uploads",
        )

    @contextmanager
    def held(self, body: bytes) -> Iterator[None]:
        """A body counts until its request ends."""
        self._count(key := CALLER.get().name, len(body))
        try:
            yield
        finally:
            self._count(key, -len(body))

    async def _fill(self, upload: _Upload, receive: Receive) -> None:
        more = True
        while more:
            part = await receive()
            if upload.crowded_out:
                return
            if part["type"] == "http.disconnect":
                raise client_left()
            data, more = part.get("body", b""), part.get("more_body", False)
            check_size(len(upload.data) + len(data))
            upload.data += data
            self._count(upload.key, len(data))
            self._make_room()

    def _make_room(self) -> None:
        """The oldest uploads are dropped, so that stalled ones cannot shut out a prompt client."""
        for upload in list(self._unfinished) if self._is_full() else ():
            if len(upload.data) > _SMALL_BYTES and self._is_full() and self._is_greedy(upload.key):
                upload.crowded_out = True
                self._drop(upload)
                if not upload.deadline.expired():
                    upload.deadline.reschedule(0)

    def _is_full(self) -> bool:
        return self._bytes.total() > limits.BODY_BYTES_IN_ALL

    def _is_greedy(self, key: str) -> bool:
        return self._bytes[key] > limits.BODY_BYTES_IN_ALL // len(self._bytes)

    def _count(self, key: str, size: int) -> None:
        self._bytes[key] += size
        if not self._bytes[key]:
            del self._bytes[key]

    def _drop(self, upload: _Upload) -> None:
        self._unfinished.pop(upload, None)
        self._count(upload.key, -len(upload.data))
        upload.data.clear()


def client_left() -> RequestError:
    return RequestError("The client left.", status=CLIENT_LEFT, code="client_left")


def check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        message = f"The body has at least {size} bytes, and the limit is {limits.BODY_BYTES}."
        raise RequestError(message, status=413, code="body_too_large")
