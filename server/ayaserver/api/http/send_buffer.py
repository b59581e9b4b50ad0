"""What a client has yet to read. It waits here as bytes, where it can be counted and bounded."""

import asyncio
import time
from collections import deque
from typing import ClassVar

from starlette.types import Send

from ayaserver.api import limits
from ayaserver.errors import RequestError

_SEND_BYTES = 2**16


class SendBuffer:
    _in_all: ClassVar[int] = 0

    def __init__(self, send: Send) -> None:
        self._send = send
        self._parts: deque[bytes] = deque()
        self._size = 0
        self._has_parts = asyncio.Event()
        self._ended = False
        self._sending_since: float | None = None

    @property
    def blocked_seconds(self) -> float:
        return time.monotonic() - self._sending_since if self._sending_since else 0.0

    def put(self, part: bytes) -> None:
        """Add whole events, or a whole reply. A client that is too far behind loses the rest."""
        crowded = SendBuffer._in_all > limits.UNREAD_BYTES_IN_ALL
        limit = _SEND_BYTES if crowded else limits.UNREAD_BYTES
        if self._size > limit and self._sending_since:
            self.clear()
            raise RequestError(
                f"The stream was read too slowly: over {limit} bytes of it were waiting. Read it "
                "as it comes, or ask for fewer answers or log-probabilities.",
                status=408,
                code="client_too_slow",
            )
        self._add(part)

    def end(self, last_part: bytes = b"") -> None:
        self._ended = True
        self._add(last_part)

    def clear(self) -> None:
        self._count(-sum(map(len, self._parts)))
        self._parts.clear()

    async def deliver(self) -> None:
        """Send everything, until `end`."""
        more = True
        while more:
            if not self._parts:
                self._has_parts.clear()
                await self._has_parts.wait()
            batch, size = [], 0
            while self._parts and size < _SEND_BYTES:
                batch.append(self._parts.popleft())
                size += len(batch[-1])
            data, more = b"".join(batch), bool(self._parts) or not self._ended
            try:
                for start in range(0, max(size, 1), _SEND_BYTES):
                    end = start + _SEND_BYTES
                    await self._write(data[start:end], more or end < size)
            finally:
                self._count(-size)

    async def _write(self, data: bytes, more: bool) -> None:
        self._sending_since = time.monotonic()  # `send` waits while the socket's buffer is full
        await self._send({"type": "http.response.body", "body": data, "more_body": more})
        self._sending_since = None

    def _add(self, part: bytes) -> None:
        self._parts.append(part)
        self._count(len(part))
        self._has_parts.set()

    def _count(self, size: int) -> None:
        self._size += size
        SendBuffer._in_all += size
