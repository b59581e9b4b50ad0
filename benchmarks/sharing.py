"""What one client's worst input costs a bystander: pauses in its stream, slow probes, and memory.

The model is tiny and random, with 256,000 tokens. The server listens on loopback and may open 1,024
files. `--server_args="--backend vllm"` tries the other backend.
"""

import argparse
import asyncio
import contextlib
import json
import resource
import shlex
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import aiohttp
import psutil

from ayaserver.logs import host_bytes
from benchmarks.serving.models import MODELS, Model, prepare, read_config
from benchmarks.serving.processes import free_port, log_tail, running, wait_until_ready

SHAPES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
SHAPES |= {"num_attention_heads": 1, "num_key_value_heads": 1}
COMPLETIONS, INFER = "/v1/completions", "/v2/models/model/infer"
ENDLESS = {"prompt": "a", "max_tokens": 8000, "ignore_eos": True, "temperature": 0, "stream": True}
TEXT = {"name": "prompt", "shape": [1], "datatype": "BYTES"}
MIB = 2**20


class Sender:
    """Each input returns what came back. Its connections stay open until its turn is over."""

    def __init__(self, port: int, seconds: float) -> None:
        self.port, self.seconds, self.writers = port, seconds, []

    async def send(self, data: bytes) -> asyncio.StreamReader:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers.append(writer)
        with contextlib.suppress(ConnectionError):
            for start in range(0, len(data), MIB):
                writer.write(data[start : start + MIB])
                await writer.drain()
                await asyncio.sleep(0)
        return reader

    async def status(self, data: bytes) -> str:
        return await _status(await self.send(data))

    async def many(self, count: int, data: bytes, seconds: float) -> str:
        replies = [asyncio.create_task(_status(await self.send(data))) for _ in range(count)]
        await asyncio.wait(replies, timeout=seconds)
        seen = [reply.result() if reply.done() else "open" for reply in replies]
        return ", ".join(f"{seen.count(each)} {each}" for each in sorted(set(seen)))

    async def unread(self) -> str:
        await self.send(_post(ENDLESS | {"n": 128, "logprobs": 20, "max_tokens": 1500}))
        await asyncio.sleep(self.seconds)
        return "unread"

    async def one_token_beside(self, crowd: dict) -> str:
        await _status(await self.send(_post(ENDLESS | crowd)))
        await asyncio.sleep(2)
        started = time.monotonic()
        status = await self.status(_post({"prompt": "a", "max_tokens": 1}))
        return f"{status} for one token, in {time.monotonic() - started:.2f} s"


def _post(body: dict | bytes, path: str = COMPLETIONS, extra: str = "", short: int = 0) -> bytes:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return (
        f"POST {path} HTTP/1.1\r\n{extra}Content-Length: {len(data) + short}\r\n\r\n".encode()
        + data
    )


def _binary(head: dict, tail: bytes = b"") -> bytes:
    data = json.dumps(head).encode()
    return _post(data + tail, INFER, f"Inference-Header-Content-Length: {len(data)}\r\n")


async def _status(reader: asyncio.StreamReader) -> str:
    with contextlib.suppress(ConnectionError, IndexError):
        return (await reader.readline()).split()[1].decode()
    return "closed"


def inputs() -> dict[str, Callable[[Sender], Awaitable[str]]]:
    """Built beforehand, so that making them does not count as the bystander's pause."""
    million = TEXT | {"shape": [10**6], "parameters": {"binary_data_size": 4 * 10**6}}
    scored = {"prompt": list(range(100, 600)), "max_tokens": 0, "echo": True, "logprobs": 1}
    single = {
        "60 MiB of headers": b"GET / HTTP/1.1\r\nX: " + b"a" * 60 * MIB,
        "a million values, as JSON": _binary({"inputs": [TEXT | {"data": [0] * 10**6}]}),
        "a million values, binary": _binary({"inputs": [million]}, bytes(4 * 10**6)),
        "scoring 500 tokens": _post(scored),
    }
    upload = _post(b" " * (4 * MIB - 1), short=1)
    return {
        "nothing": lambda _: asyncio.sleep(5, ""),
        **{name: partial(Sender.status, data=data) for name, data in single.items()},
        "1,100 silent connections": lambda s: s.many(1100, b"", 15),
        "1,100 half-sent requests": lambda s: s.many(1100, b"GET / HTTP/1.1\r\n", 15),
        "300 unfinished uploads": lambda s: s.many(300, upload, 3),
        "n of 128": lambda s: s.one_token_beside({"n": 128}),
        "n of 128, at a low priority": lambda s: s.one_token_beside({"n": 128, "priority": 9}),
        "an unread stream, n of 128": Sender.unread,
    }


class Bystander:
    def __init__(self, session: aiohttp.ClientSession, server: psutil.Process) -> None:
        self._session, self._server = session, server
        self._token_at = time.monotonic()
        self.reset()

    def reset(self) -> None:
        self.pause = self.probe = 0.0
        self.before = self.peak = self._memory()

    async def stream(self) -> None:
        while True:
            async with self._session.post(COMPLETIONS, json=ENDLESS) as reply:
                reply.raise_for_status()
                self._token_at = time.monotonic()
                async for _ in reply.content.iter_any():
                    self._note_pause()
                    self._token_at = time.monotonic()

    async def watch(self) -> None:
        """Each probe has a new connection, as the kubelet's does."""
        while True:
            started = time.monotonic()
            async with self._session.get("/v2/health/live") as reply:
                reply.raise_for_status()
            self.probe = max(self.probe, time.monotonic() - started)
            self.peak = max(self.peak, self._memory())
            self._note_pause()
            await asyncio.sleep(0.1)

    def _note_pause(self) -> None:
        self.pause = max(self.pause, time.monotonic() - self._token_at)

    def _memory(self) -> int:
        family = self._server, *self._server.children(recursive=True)
        return sum(host_bytes(process.pid) for process in family)


async def measure(port: int, server: psutil.Process, only: str, seconds: float) -> None:
    chosen = {name: send for name, send in inputs().items() if only in name}
    connector, timeout = aiohttp.TCPConnector(force_close=True), aiohttp.ClientTimeout()
    url = f"http://127.0.0.1:{port}"
    async with (
        aiohttp.ClientSession(url, connector=connector, timeout=timeout) as session,
        asyncio.TaskGroup() as group,
    ):
        bystander = Bystander(session, server)
        tasks = [group.create_task(work) for work in (bystander.stream(), bystander.watch())]
        print("| Input | Reply | Seconds | Longest pause, s | Slowest probe, s | Growth, MiB |")
        print("|---|---|--:|--:|--:|--:|")
        for name, send in chosen.items():
            await asyncio.sleep(3)
            bystander.reset()
            sender, started = Sender(port, seconds), time.monotonic()
            reply = await send(sender)
            took = time.monotonic() - started
            for writer in sender.writers:
                writer.transport.abort()
            await asyncio.sleep(0.5)
            growth = (bystander.peak - bystander.before) / MIB
            figures = f"{took:.1f} | {bystander.pause:.2f} | {bystander.probe:.2f} | {growth:.0f}"
            print(f"| {name} | {reply} | {figures} |", flush=True)
        for task in tasks:
            task.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", default="", help="run the inputs whose names hold this")
    parser.add_argument("--seconds", type=float, default=76, help="for the unread stream")
    parser.add_argument("--server_args", default="", help='more flags: --server_args="..."')
    options = parser.parse_args()
    flags = shlex.split(options.server_args)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, hard), hard))
    with tempfile.TemporaryDirectory() as name:
        scratch, port = Path(name), free_port()
        (scratch / "config.json").write_text(json.dumps(read_config(MODELS["8b"]) | SHAPES))
        folder = prepare(Model("tiny", scratch), "plain", scratch)
        command = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", sys.executable, "-m", "ayaserver"]
        command += ["--model_dir", str(folder), "--load_format", "dummy", "--host", "127.0.0.1"]
        command += ["--http_port", str(port), "--kv_cache_tokens", "262144", *flags]
        with running(command, {}, scratch / "log") as process:
            try:
                wait_until_ready(process, port, "/v2/health/ready", 600, lambda: None)
                asyncio.run(
                    measure(port, psutil.Process(process.pid), options.only, options.seconds)
                )
            except Exception:
                print(*log_tail(scratch / "log"), sep="\n", file=sys.stderr)
                raise


if __name__ == "__main__":
    main()
