import asyncio
import threading
import time

import httpx
import pytest

from ayaserver.api import executors
from ayaserver.api.callers import CALLER, Caller
from ayaserver.tasks import cancel, stop_if_cancelled
from ayaserver.text.chat import ChatTemplate
from tests.support.dialects import QUESTION, round_trip
from tests.support.front import front


async def send(key, work, *arguments):
    CALLER.set(Caller(key))
    return await executors.run(executors.LARGE_BODIES, work, *arguments)


@pytest.mark.parametrize(("backlog", "other"), [(1, "batch"), (50, "chat")])
@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_slow_body_holds_up_no_other_and_a_backlog_no_other_key(backlog, other, hangs_up):
    over = threading.Event()

    async def main():
        slow = []
        for _ in range(backlog):
            slow.append(asyncio.create_task(send("batch", over.wait, 60)))
            await asyncio.sleep(0.001)
            if hangs_up:
                await cancel(slow[-1])
        try:
            assert await asyncio.wait_for(send(other, len, "abc"), 30) == 3
        finally:
            over.set()
            await asyncio.wait(slow)

    asyncio.run(main())


def test_work_for_a_client_that_has_left_stops_or_never_starts():
    started, deadline = [], time.monotonic() + 60

    def work():
        started.append(1)
        while time.monotonic() < deadline:
            stop_if_cancelled()
            time.sleep(0.001)

    async def main():
        tasks = [asyncio.create_task(send("batch", work)) for _ in range(5)]
        while len(started) < 2:
            await asyncio.sleep(0.001)
        await cancel(*tasks)
        assert await asyncio.wait_for(send("batch", len, started), 30) == 2

    asyncio.run(main())


def test_tokenize_renders_no_chat_on_the_event_loop(model, monkeypatch):
    threads = []

    def encode(*_, **__):
        threads.append(threading.current_thread().name.partition("_")[0])
        return [70]

    async def main():
        async with (
            front(model) as served,
            httpx.AsyncClient(base_url=served.url, trust_env=False) as client,
        ):
            for messages in (QUESTION, round_trip()):
                chat = {"messages": messages * 20}
                assert (await client.post("/tokenize", json=chat)).json()["tokens"] == [70]

    monkeypatch.setattr(ChatTemplate, "encode", encode)
    asyncio.run(main())
    assert threads == ["ordinary", "large-bodies"]
