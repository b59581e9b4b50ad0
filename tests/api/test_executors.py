import asyncio
import threading

import httpx

from ayaserver.api import executors
from ayaserver.api.callers import CALLER, Caller
from ayaserver.text.chat import ChatTemplate
from tests.support.front import front


def test_one_keys_backlog_does_not_hold_up_anothers_work():
    order, all_sent = [], threading.Event()

    def work(key):
        assert all_sent.wait(60)
        order.append(key)

    async def send(key):
        CALLER.set(Caller(key))
        await executors.run(executors.LARGE_BODIES, work, key)

    async def main():
        sent = asyncio.gather(*map(send, ["batch"] * 50 + ["chat"]))
        await asyncio.sleep(0)
        all_sent.set()
        await sent

    asyncio.run(main())
    assert (len(order), order.index("chat")) == (51, 3)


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
            for role in ("user", "tool"):
                chat = {"messages": [{"role": role, "content": "Hi"}] * 20}
                assert (await client.post("/tokenize", json=chat)).json()["tokens"] == [70]

    monkeypatch.setattr(ChatTemplate, "encode", encode)
    asyncio.run(main())
    assert threads == ["ordinary", "large-bodies"]
