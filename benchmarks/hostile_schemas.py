"""Send each hostile schema beside a running stream, and measure what the neighbours notice.

The model is tiny and random, with the vocabulary of the tokenizer given: masks depend on nothing
else. Memory is the proportional set size of all the server's processes. Exits with 1 on a miss.
"""

import argparse
import json
import lzma
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import httpx
import psutil

from tests.support import hostile_schemas as hostile
from tests.support.checkpoints import make_checkpoint
from tests.support.server import Server, running_server
from tests.support.vllm import VLLM_ENV, VLLM_FLAGS

PAUSE_SECONDS, ANSWER_SECONDS, GROWTH_MIB = 0.5, 5, 1024
INPUTS = [
    ("The first schema", {"type": "integer"}, 1),
    ("40 definitions, each 50 deep", hostile.DEEP, 1),
    ("30 definitions that double", hostile.DOUBLING, 1),
    ("A billion letters, `n` of 4", hostile.LONG_PATTERN, 4),
    ("Others, `n` of 32", {"type": "string", "pattern": "^((b{1000}){1000}){1000}$"}, 32),
    ("A billion letters, after the trial's end", hostile.LATE_PATTERN, 4),
    ("3,000 `patternProperties`", hostile.MANY_PATTERNS, 1),
    ("600 optional properties", hostile.optional_properties(600), 1),
]
PATH = "/openai/v1/completions"


def make_model(folder: Path, tokenizer: Path) -> None:
    data = tokenizer.read_bytes()
    data = lzma.decompress(data) if tokenizer.suffix == ".xz" else data
    [eos] = [t["id"] for t in json.loads(data)["added_tokens"] if "END_OF_TURN" in t["content"]]
    shape = {"hidden_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
    make_checkpoint(
        folder, vocab_size=256_000, eos_token_id=eos, max_position_embeddings=8192, **shape
    )
    (folder / "tokenizer.json").write_bytes(data)


def memory_mib(server: Server) -> float:
    front, total = psutil.Process(server.process.pid), 0
    for process in (front, *front.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


@contextmanager
def sampled(measure: Callable[[], float]) -> Iterator[list[float]]:
    values, done = [measure()], threading.Event()

    def sample() -> None:
        while not done.wait(0.1):
            values.append(measure())

    (thread := threading.Thread(target=sample)).start()
    yield values
    done.set()
    thread.join()


@contextmanager
def streaming(client: httpx.Client) -> Iterator[list[float]]:
    """The times at which a plain stream's chunks come, from before the block until after it."""
    times, begun, done = [], threading.Event(), threading.Event()
    # One whole letter at each step, so that no chunk is held back.
    body = {"prompt": "a", "max_tokens": 8000, "temperature": 0, "logit_bias": {"72": 100}}

    def read() -> None:
        with client.stream("POST", PATH, json=body | {"stream": True}) as reply:
            for _ in filter(None, reply.iter_lines()):
                times.append(time.monotonic())
                begun.set()
                if done.is_set():
                    break

    (thread := threading.Thread(target=read)).start()
    assert begun.wait(60), "The stream did not start."
    yield times
    assert thread.is_alive(), "The stream ended early."
    done.set()
    thread.join()


def measure(server: Server, client: httpx.Client, name: str, schema: object, n: int) -> bool:
    def probe() -> float:
        return client.get("/v2/health/ready").raise_for_status().elapsed.total_seconds()

    body = {"prompt": "a", "max_tokens": 16, "temperature": 0, "n": n, "guided_json": schema}
    with (
        streaming(client) as times,
        sampled(probe) as probes,
        sampled(lambda: memory_mib(server)) as memory,
    ):
        reply = client.post(PATH, json=body)
        time.sleep(0.5)
    pause, growth = max(b - a for a, b in pairwise(times)), max(memory) - memory[0]
    seconds = reply.elapsed.total_seconds()
    error = reply.json().get("error", {"code": "invalid_schema", "message": ""})
    cause = error["message"].partition("enforced. ")[2].partition(".")[0]
    figures = f"{seconds:.1f} | {pause:.2f} | {max(probes):.2f} | {growth:.0f}"
    print(f"| {name} | {reply.status_code} {cause} | {figures} |", flush=True)
    in_time = pause < PAUSE_SECONDS and seconds < ANSWER_SECONDS
    return in_time and growth < GROWTH_MIB and error["code"] == "invalid_schema"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="Cohere's tokenizer.json, perhaps as .xz")
    parser.add_argument("--backend", choices=["torch", "vllm"], default="torch")
    options = parser.parse_args()
    flags, env = (
        (VLLM_FLAGS, VLLM_ENV) if options.backend == "vllm" else (("--backend=torch",), None)
    )
    with tempfile.TemporaryDirectory() as folder:
        make_model(Path(folder), options.tokenizer)
        with (
            running_server(folder, *flags, "--kv_cache_tokens", 16384, env=env) as server,
            httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client,
        ):
            print("| Input | Reply | Wait, s | Longest pause, s | Slowest probe, s | Growth, MiB |")
            print("|---|---|--:|--:|--:|--:|")
            held = [measure(server, client, *each) for each in INPUTS]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
