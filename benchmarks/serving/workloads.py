"""What is asked of each contender, and how its timings become figures."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

MAX_MODEL_LEN = 8192
MAX_BATCHED_TOKENS = 8192
MAX_REQUESTS = 64


@dataclass(frozen=True)
class Workload:
    title: str
    requests: int
    tokens_in: int
    tokens_out: int
    sampled: bool = False  # at temperature 0.7 and top_p 0.9, instead of greedy


WORKLOADS = {
    "one": Workload("one request, 100 tokens", 1, 8, 100),
    "one-sampled": Workload("one request, sampled", 1, 8, 100, sampled=True),
    "16-short": Workload("16 at once, 100 tokens each", 16, 8, 100),
    "16": Workload("16 at once, 512 in and 128 out", 16, 512, 128),
    "64": Workload("64 at once, 512 in and 128 out", 64, 512, 128),
    "64-sampled": Workload("64 at once, sampled", 64, 512, 128, sampled=True),
    "prompt-4096": Workload("a prompt of 4,096 tokens", 1, 4096, 1),
    "context-8000": Workload("one request after 8,000 tokens", 1, 8000, 100),
    "articles": Workload("16 articles at once, 4,000 in and 200 out", 16, 4000, 200),
}


@dataclass(frozen=True)
class Reply:
    """One request as its client saw it, in `time.perf_counter` seconds."""

    sent: float
    arrivals: list[float]
    tokens: int


Round = Callable[[Workload, list[list[int]]], list[Reply]]


def measure(
    run: Round, workload: Workload, vocab_size: int, repeats: int, seconds: float
) -> dict[str, float]:
    """Warm up, then return medians over `repeats` rounds, or as many as begin within `seconds`."""
    warm_up = replace(
        workload,
        tokens_in=min(workload.tokens_in, 2 * MAX_BATCHED_TOKENS // workload.requests),
        tokens_out=min(workload.tokens_out, 8),
    )
    run(warm_up, _prompts(warm_up, vocab_size))
    rounds: list[dict[str, float]] = []
    deadline = time.monotonic() + seconds
    while not rounds or (len(rounds) < repeats and time.monotonic() < deadline):
        rounds.append(summarize(workload, run(workload, _prompts(workload, vocab_size))))
    medians = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    speeds = [each["tokens_per_s"] for each in rounds]
    spread = (max(speeds) - min(speeds)) / medians["tokens_per_s"]
    return medians | {"rounds": len(rounds), "spread": spread}


def summarize(workload: Workload, replies: list[Reply]) -> dict[str, float]:
    for reply in replies:
        if reply.tokens != workload.tokens_out:
            raise RuntimeError(f"asked for {workload.tokens_out} tokens and got {reply.tokens}")
    elapsed = max(reply.arrivals[-1] for reply in replies) - min(reply.sent for reply in replies)
    figures = {
        "tokens_per_s": sum(reply.tokens for reply in replies) / elapsed,
        "first_token_ms": 1e3 * statistics.median(r.arrivals[0] - r.sent for r in replies),
    }
    if workload.tokens_out > 1:
        gaps = sorted(b - a for reply in replies for a, b in pairwise(reply.arrivals))
        if not gaps:
            raise RuntimeError("the replies came in one piece, so they were not streamed")
        figures["between_tokens_p99_ms"] = 1e3 * gaps[round(0.99 * (len(gaps) - 1))]
        figures["decode_tokens_per_s"] = sum(r.tokens - 1 for r in replies) / sum(gaps)
    return figures


def _prompts(workload: Workload, vocab_size: int) -> list[list[int]]:
    # Never the same twice, so that no prefix cache helps. The highest ids may have no token.
    ids = range(16, vocab_size * 9 // 10)
    return [random.choices(ids, k=workload.tokens_in) for _ in range(workload.requests)]
