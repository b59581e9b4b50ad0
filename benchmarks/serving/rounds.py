"""Times contenders in alternating rounds, and turns the timings into figures."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from benchmarks.serving.workloads import Cell, Workload


@dataclass
class Reply:
    """One request as its client saw it, in `time.perf_counter` seconds."""

    sent: float
    arrivals: list[float] = field(default_factory=list)
    tokens: int = 0  # by the server's count, once the answer has ended


Round = Callable[[Workload, list[list[int]]], list[Reply]]
Figures = dict[str, float]


def alternate(
    runs: Mapping[Cell, Round],
    workloads: Mapping[str, Workload],
    vocab_size: int,
    repeats: int,
    seconds: float,
) -> dict[Cell, Figures | Exception]:
    """Warm up, then give every cell one round before any gets its next, and return the medians.

    A workload's cells get the same prompts and the same number of rounds: `repeats`, or as many
    as begin before they have taken `seconds` each, on average.
    """
    rounds: dict[Cell, list[Figures]] = {cell: [] for cell in runs}
    errors: dict[Cell, Exception] = {}
    spent = {work: 0.0 for _, work in runs}
    for number in range(1 + max(repeats, 1)):
        order = 1 if number % 2 else -1  # there and back, so that a drift favours neither side
        for work in list(spent)[::order]:
            if number > 1 and spent[work] >= seconds:
                continue
            workload = workloads[work] if number else workloads[work].warm_up()
            prompts = workload.prompts(vocab_size)
            cells = [cell for cell in runs if cell[1] == work and cell not in errors]
            for cell in cells[::order]:
                try:
                    began = time.monotonic()
                    replies = runs[cell](workload, prompts)
                    if number:
                        spent[work] += (time.monotonic() - began) / len(cells)
                        rounds[cell].append(summarize(workload, replies))
                except Exception as error:
                    errors[cell] = error
    return {cell: errors.get(cell) or _medians(rounds[cell]) for cell in runs}


def _medians(rounds: list[Figures]) -> Figures:
    medians = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    speeds = [each["tokens_per_s"] for each in rounds]
    spread = (max(speeds) - min(speeds)) / medians["tokens_per_s"]
    return medians | {"rounds": len(rounds), "spread": spread}


def summarize(workload: Workload, replies: list[Reply]) -> Figures:
    for reply, asked in zip(replies, workload.answer_lengths(), strict=True):
        if reply.tokens != asked:
            raise RuntimeError(f"asked for {asked} tokens and got {reply.tokens}")
    elapsed = max(reply.arrivals[-1] for reply in replies) - min(reply.sent for reply in replies)
    waits = [reply.arrivals[0] - reply.sent for reply in replies]
    figures = {
        "tokens_per_s": sum(reply.tokens for reply in replies) / elapsed,
        "first_token_ms": 1e3 * statistics.median(waits),
    }
    if workload.tokens_out > 1:
        gaps = [b - a for reply in replies for a, b in pairwise(reply.arrivals)]
        if not gaps:
            raise RuntimeError("the replies came in one piece, so they were not streamed")
        figures["between_tokens_p99_ms"] = 1e3 * percentile(gaps, 99)
    return figures


def percentile(values: Iterable[float], percent: int) -> float:
    """The least value that so many percent of them do not exceed, or 0 if there are none."""
    ordered = sorted(values) or [0.0]
    return ordered[math.ceil(percent * len(ordered) / 100) - 1]
