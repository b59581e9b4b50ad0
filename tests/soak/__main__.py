"""Soak a tiny model with mixed requests, in a KV cache small enough to force preemption."""

import argparse
import asyncio
import contextlib
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import httpx
import psutil

from tests.soak.traffic import KEYS, KEYS_FILE, send
from tests.support.api import Api
from tests.support.checkpoints import make_checkpoint
from tests.support.server import running_server
from tests.support.vllm import VLLM_ENV, VLLM_FLAGS

ROUNDS = 10
WARM_ROUNDS = 3  # allocators and caches fill first
CLIENTS = 24
GROWTH_MIB = 32
FLAGS = ("--kv_cache_tokens", 1024, "--max_num_seqs", 16, "--log_format", "json")
FLAGS += ("--speculation", "auto")


async def send_all(url, numbers):
    """Return each request's kind, or what went wrong with it."""
    outcomes, pending = {}, iter(numbers)

    async def client(session):
        for number in pending:
            try:
                outcomes[number] = await send(session, number)
            except (AssertionError, aiohttp.ClientError, TimeoutError) as error:
                outcomes[number] = "failed"
                print(f"request {number} failed: {error!r}"[:500])

    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout(120)) as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))
    return outcomes


def memory_mib(server):
    """Anonymous memory of the front and its children."""
    front = psutil.Process(server.process.pid)
    usage = [process.memory_info() for process in (front, *front.children(recursive=True))]
    return sum(each.rss - each.shared for each in usage) / 2**20


def soak(server, count):
    """Return whether each of the claims held."""
    api, outcomes, memory, started = Api(server, KEYS[0]), {}, [], time.monotonic()
    for index in range(ROUNDS):
        numbers = range(count * index // ROUNDS, count * (index + 1) // ROUNDS)
        outcomes |= asyncio.run(send_all(server.url, numbers))
        api.wait_until_idle()  # fails if a sequence or a block is left behind
        memory.append(memory_mib(server))
        print(
            f"{len(outcomes):6} requests {time.monotonic() - started:5.0f} s {memory[-1]:6.1f} MiB"
        )

    lines = [json.loads(line) for line in server.log().splitlines() if '"client_id"' in line]
    logged = Counter(int(line["client_id"]) for line in lines)
    statuses = Counter(line["status"] for line in lines)
    preemptions = api.metric("vllm:num_preemptions_total")
    growth = memory[-1] - memory[WARM_ROUNDS - 1]
    print(f"kinds {dict(Counter(outcomes.values()))}\nstatuses {dict(statuses)}")
    # A client may leave before it has sent anything.
    awaited = [number for number, kind in outcomes.items() if kind not in ("abandoned", "raw")]
    return {
        "every answer was right": "failed" not in outcomes.values(),
        "no 5xx and no traceback": max(statuses) < 500 and "Traceback" not in server.log(),
        "one log line a request": all(logged[n] for n in awaited) and max(logged.values()) == 1,
        f"clients left: {statuses[499]}": statuses[499] > 0,
        f"preemptions: {preemptions:.0f}": preemptions > 0,
        "tokens are counted by key": all(
            api.metric("vllm:generation_tokens_total", key=key) for key in ("chat", "nightly")
        ),
        "no block in use": api.metric("vllm:kv_cache_usage_perc") == 0,
        f"memory is flat: {growth:+.1f} MiB since warm": growth < GROWTH_MIB,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--backend", choices=["torch", "vllm"], default="torch")
    options = parser.parse_args()
    flags, env = (VLLM_FLAGS, VLLM_ENV) if options.backend == "vllm" else ((), None)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "keys").write_text(KEYS_FILE)
        flags = (*FLAGS, *flags, "--api_keys_file", folder / "keys")
        server = stack.enter_context(running_server(make_checkpoint(folder), *flags, env=env))
        try:
            claims = soak(server, options.requests)
        except httpx.TransportError:
            lines = [line for line in server.log().splitlines() if '"client_id"' not in line]
            sys.exit("\n".join(["The server has ended. Its last words:", *lines[-80:]]))
    for claim, held in claims.items():
        print("ok    " if held else "FAILED", claim)
    return 0 if all(claims.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
