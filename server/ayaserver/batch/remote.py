"""Runs lines on a server, as many at once as it takes without a 429."""

import asyncio
import random
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

import aiohttp
import msgspec
from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_exponential

from ayaserver.batch.lines import Line
from ayaserver.batch.models import Models
from ayaserver.batch.retries import last_reply, retried
from ayaserver.errors import StartupError
from ayaserver.grammars import GRAMMAR_INTERRUPTED
from ayaserver.logs import log

FIRST_CONTACT_SECONDS = 20.0
OUTAGE_SECONDS = 900.0  # enough for a pod to be replaced and load its model
LONGEST_PAUSE = 30.0
_OUTAGE = (0, 408, 502, 503, 504)
_ANSWERS = ("choices", "output", "content")  # a reply of each format has one of these
_CAUTIOUS_GROWTH = 1 / 8
_GIVE_KEY = "Put its key in AYASERVER_API_KEY."
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=3600)


class _Reply(NamedTuple):
    status: int  # 0 if none came
    body: Any
    retry_after: float = 0
    ignored: str = ""  # the header X-Ignored-Fields

    @property
    def is_outage(self) -> bool:
        return self.status in _OUTAGE and self.body["error"].get("code") != GRAMMAR_INTERRUPTED

    @property
    def is_put_off(self) -> bool:
        """The server is full or away, which says nothing about the line."""
        return self.status == 429 or self.is_outage


class _Window:
    """After a 429, as many requests as the server had taken. Answers widen it again."""

    def __init__(self, size: int) -> None:
        self.size, self.open = float(size), 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        self._waiting.append(admitted := asyncio.get_running_loop().create_future())
        self._let_in()
        await admitted
        try:
            yield
        finally:
            self.open -= 1
            self._let_in()

    def _let_in(self) -> None:
        while self._waiting and self.open + 1 <= self.size:
            if not (admitted := self._waiting.popleft()).cancelled():
                self.open += 1
                admitted.set_result(None)


class Remote:
    def __init__(self, url: str, session: aiohttp.ClientSession, concurrency: int) -> None:
        self._root = re.sub(r"(/openai)?(/v1)?/*$", "", url, count=1)
        self._session, self._concurrency = session, concurrency
        self._window = _Window(concurrency)
        self._patience = FIRST_CONTACT_SECONDS
        self._growth = 1.0  # of the window, for each answer
        self._down_since: float | None = None

    async def models(self) -> Models:
        retrying = self._retrying(lambda reply: reply.is_put_off)
        reply: _Reply = await retrying(self._list_models)
        if reply.status == 401:
            raise self._fatal(reply.body, _GIVE_KEY)
        return Models.listed(reply.body.get("data", []))

    async def start(self) -> None:
        """The server is running already."""

    async def answer(self, line: Line) -> tuple[int, Any]:
        reply: _Reply = await retried(self._deliver, line, msgspec.json.encode(line.body))
        return reply.status, reply.body

    async def _list_models(self) -> _Reply:
        reply = await self._send("GET", "/v1/models", None, _is_listing)
        entries = reply.body.get("data", [])
        if any(entry.get("system_fingerprint", "") is None for entry in entries):
            reply = _Reply(503, _error("The model is still loading."))
        elif reply.status == 500:  # a list that is only missing now would outdate every result
            reply = reply._replace(status=503)
        self._watch_outage(reply)
        return reply

    async def _deliver(self, line: Line, data: bytes) -> _Reply:
        """A line that is put off queues again. Only the last one open pauses, for all of them."""
        retrying = self._retrying(lambda reply: reply.is_put_off and self._window.open == 1)
        while True:
            async with self._window.place():
                reply: _Reply = await retrying(self._try, line, data)
                if not reply.is_put_off:
                    return reply

    async def _try(self, line: Line, data: bytes) -> _Reply:
        reply, window = await self._send("POST", line.path, data, _is_answer), self._window
        self._watch_outage(reply)
        if reply.status == 200 and reply.ignored:
            line.ignored += map(unquote, reply.ignored.split(","))
        if reply.is_put_off:
            window.size = max(1, min(window.size, window.open - 1))
            self._growth = _CAUTIOUS_GROWTH if window.open > 1 else 1
        else:
            self._require_ours(line, reply.status, reply.body)
            window.size = min(window.size + self._growth, self._concurrency)
        return reply

    def _watch_outage(self, reply: _Reply) -> None:
        """The time runs for all lines together, from the first reply that showed the outage."""
        now = time.monotonic()
        self._down_since = (self._down_since or now) if reply.is_outage else None
        if self._down_since and now - self._down_since > self._patience:
            raise self._fatal(reply.body, "Check the server, then start again to resume.")

    def _retrying(self, should_wait: Callable[[_Reply], bool]) -> AsyncRetrying:
        retry = retry_if_result(should_wait)
        return AsyncRetrying(retry=retry, wait=self._pause, before_sleep=_log_first_pause)

    def _pause(self, state: RetryCallState) -> float:
        growing = wait_exponential(multiplier=0.5, max=min(LONGEST_PAUSE, self._patience / 4))
        return max(growing(state), last_reply(state).retry_after) * random.uniform(1, 1.25)

    async def _send(
        self, method: str, path: str, data: bytes | None, is_sound: Callable[[Any], bool]
    ) -> _Reply:
        """The reply's body is one that `is_sound`, or else an error with a message."""
        try:
            async with self._session.request(method, self._root + path, data=data) as response:
                status, content = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            return _Reply(0, _error(str(error) or type(error).__name__))
        self._patience = OUTAGE_SECONDS
        try:
            body = msgspec.json.decode(content)
            is_known = is_sound(body) if status == 200 else body["error"]["message"] is not None
        except (ValueError, LookupError, TypeError, AttributeError):
            is_known = False
        if not is_known:  # a proxy's page, or another program's
            body = _error(f"status {status}, {content[:200].decode(errors='replace')!r}")
        asked = response.headers.get("retry-after", "")
        seconds = min(int(asked), 300) if re.fullmatch("[0-9]{1,9}", asked) else 0
        return _Reply(status, body, seconds, response.headers.get("x-ignored-fields", ""))

    def _require_ours(self, line: Line, status: int, body: Any) -> None:
        """Else every line would be recorded as failed."""
        if status in (401, 403):
            raise self._fatal(body, _GIVE_KEY)
        code = body["error"].get("code") if body.get("error") else None
        # Other formats and programs have other codes, or none.
        has_route = status == 404 and code not in ("no_reply", "unknown_route")
        is_unserved = code == "model_not_found" or (has_route and not line.is_served)
        about_the_line = status in (400, 413, 422, 500, 503) or is_unserved
        if not about_the_line and (status != 200 or code):
            raise self._fatal(body, "Give the server's root, such as http://localhost:8080.")

    def _fatal(self, body: Any, way_out: str) -> StartupError:
        said = str(body["error"]["message"]).rstrip(".")
        return StartupError(f"No answer from --url {self._root}: {said}. {way_out}")


def _is_answer(body: Any) -> bool:
    return bool(body.keys() & _ANSWERS)


def _is_listing(body: Any) -> bool:
    return all(entry["id"] for entry in body["data"])


def _log_first_pause(state: RetryCallState) -> None:
    if state.attempt_number == 1:
        log.warning("Waiting for the server: %s", last_reply(state).body["error"]["message"])


def _error(message: str) -> dict[str, Any]:
    return {"error": {"message": message, "code": "no_reply"}}


@asynccontextmanager
async def connect(url: str, key: str | None, concurrency: int) -> AsyncIterator[Remote]:
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    # httpx's pool takes time in the square of its connections.
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, timeout=_TIMEOUT
    ) as session:
        yield Remote(url, session, concurrency)
