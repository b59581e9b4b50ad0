"""The one streaming client that times every server."""

import asyncio
import contextlib
import gc
import http.client
import itertools
import json
import time
from collections.abc import Callable

import aiohttp
import msgspec

from benchmarks.serving.rounds import Reply
from benchmarks.serving.workloads import Workload

MODEL_NAME = "benchmark"
SILENCE_SECONDS = 90
GENERATE_SECONDS = 300  # it says nothing until a round is over
WATCH_SECONDS = 0.02

# Given the time and the replies to what was sent so far, whether to hang up on the rest.
Watch = Callable[[float, list[Reply]], bool]


def run_round(
    url: str, workload: Workload, prompts: list[list[int]], is_over: Watch = lambda *_: False
) -> list[Reply]:
    settings = {
        "model": MODEL_NAME,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    requests = zip(prompts, workload.answer_lengths(), itertools.cycle(workload.fields))
    bodies = [
        msgspec.json.encode(settings | fields | {"prompt": prompt, "max_tokens": length})
        for prompt, length, fields in requests
    ]
    gc.disable()  # its pauses would count as the server's
    try:
        return asyncio.run(_post_all(url, bodies, workload.delays(), is_over))
    finally:
        gc.enable()


def generate_round(url: str, workload: Workload, prompts: list[list[int]]) -> list[Reply]:
    """A greedy batch for generate.py, which keeps the time itself."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=GENERATE_SECONDS)
    with contextlib.closing(connection):
        job = {"prompts": prompts, "tokens_out": workload.tokens_out}
        connection.request("POST", "/", json.dumps(job))
        return [Reply(**reply) for reply in json.load(connection.getresponse())]


async def _post_all(
    url: str, bodies: list[bytes], delays: list[float], is_over: Watch
) -> list[Reply]:
    replies: list[Reply] = []

    async def send_all(session: aiohttp.ClientSession) -> None:
        began = time.perf_counter()
        async with asyncio.TaskGroup() as streams:
            for body, delay in zip(bodies, delays, strict=True):
                await asyncio.sleep(began + delay - time.perf_counter())
                replies.append(Reply(time.perf_counter()))
                streams.create_task(_post(session, body, replies[-1]))

    async with aiohttp.ClientSession(
        url,
        # By default, request 101 would wait in here. And servers close an idle connection after
        # 5 s, which a new request must not race.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        headers={"Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(sock_read=SILENCE_SECONDS),
    ) as session:
        sending = asyncio.create_task(send_all(session))
        while not is_over(time.perf_counter(), replies) and not sending.done():
            await asyncio.wait([sending], timeout=WATCH_SECONDS)
        sending.cancel()
        await asyncio.wait([sending])
    if not sending.cancelled() and (failed := sending.exception()):
        raise failed.exceptions[0] if isinstance(failed, ExceptionGroup) else failed
    return replies


async def _post(session: aiohttp.ClientSession, body: bytes, reply: Reply) -> None:
    async with session.post("/v1/completions", data=body) as response:
        if response.status != 200:
            raise RuntimeError(f"status {response.status}: {await response.text()}")
        async for line in response.content:
            if line.startswith(b"data: {"):
                _note(reply, time.perf_counter(), msgspec.json.decode(line[6:]))


def _note(reply: Reply, now: float, chunk: dict) -> None:
    if "error" in chunk:
        raise RuntimeError(f"the stream failed: {chunk['error']}")
    # Random weights may choose ids that have no text, so an empty chunk counts too, unless it only
    # closes a stream.
    for choice in chunk["choices"]:
        if choice["text"] or not choice.get("finish_reason") or not reply.arrivals:
            reply.arrivals.append(now)
    reply.tokens = (chunk.get("usage") or {}).get("completion_tokens", reply.tokens)
