"""Time the scheduler with 128 running sequences, with 1,024 waiting against none.

Admitting 128 and cancelling 128 are timed with 1,024 waiting against 128. No model is needed. The
aim for a step is a ratio under 1.5.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.sizes import KV_BLOCK_TOKENS

RUNNING, WAITING = 128, 1024
OWNERS: dict[str, Callable[[int], dict[str, Any]]] = {
    "one key": lambda n: {"group": str(n)},
    "one request": lambda n: {"group": "all"},
    "1,000 keys": lambda n: {"group": str(n), "key": str(n % 1000)},
    "64 keys, a request each": lambda n: {"group": str(n % 64), "key": str(n % 64)},
    "1,000 priorities": lambda n: {"group": str(n), "priority": n},
}


def crowded(owners: str, full: str, waiting: int) -> Scheduler:
    """All its slots or all its cache are taken, by sequences that have room for some steps."""
    slots, blocks = (RUNNING, 2 * RUNNING) if full == "slots" else (2 * RUNNING, RUNNING)
    scheduler = Scheduler(KvManager(blocks, KV_BLOCK_TOKENS, True), slots, TokenBudget(8192), 8192)
    for number in range(RUNNING + waiting):
        sampling = Sampling(max_tokens=1000, **OWNERS[owners](number))
        scheduler.add(Sequence(str(number), [number] * 8, sampling))
        if number == RUNNING - 1:
            step(scheduler)
    return scheduler


def step(scheduler: Scheduler) -> float:
    started = time.thread_time()
    chunks = scheduler.schedule({})
    seconds = time.thread_time() - started
    assert len(chunks) == RUNNING
    for chunk in chunks:
        chunk.sequence.append(0)
    return seconds


def cancel(scheduler: Scheduler, sequences: list[Sequence]) -> float:
    started = time.thread_time()
    for sequence in sequences[-RUNNING:]:
        scheduler.end(sequence)
    return time.thread_time() - started


def admitting(owners: str, waiting: int) -> float:
    scheduler = crowded(owners, "slots", waiting)
    cancel(scheduler, list(scheduler.running))
    return step(scheduler)


def cancelling(owners: str, waiting: int) -> float:
    scheduler = crowded(owners, "slots", waiting)
    return cancel(scheduler, list(scheduler.waiting))


def compare(name: str, short: Callable[[], float], long: Callable[[], float], rounds: int) -> None:
    few, many = map(min, zip(*((short(), long()) for _ in range(rounds)), strict=True))
    print(f"| {name} | {1e3 * few:.2f} | {1e3 * many:.2f} | {many / few:.2f} |")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Work | Short queue, ms | Long queue, ms | Ratio |\n|---|--:|--:|--:|")
    for owners in OWNERS:
        for full in ("slots", "cache"):
            short, long = (partial(step, crowded(owners, full, count)) for count in (0, WAITING))
            compare(f"A step, {owners}, full {full}", short, long, rounds=40)
        for work in (admitting, cancelling):
            short, long = (partial(work, owners, count) for count in (RUNNING, WAITING))
            compare(f"{work.__name__.capitalize()}, {owners}", short, long, rounds=3)


if __name__ == "__main__":
    main()
