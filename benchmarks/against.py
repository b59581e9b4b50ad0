"""Time decode steps against another version's, side by side and in alternating rounds.

The weights are random. Each version runs in processes of its own, and is driven only through the
documented Python names. Rows go to standard output, and the engines' logs to standard error.
"""

import argparse
import asyncio
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ayaserver.contract import Backend, Sampling

OURS = Path(__file__).resolve().parents[1]
MOST = 1.02  # times the other version's step
LIKE_WORK = 0.05  # how far the versions' draft tokens may differ
PROMPT_TOKENS, WARM_UP_STEPS = 128, 5
KV_TOKENS_PER_REQUEST = 512  # so that two engines of 8B at 16 bits share a card of 80 GB
MAX_MODEL_LEN = 4096
REPLY = "reply: "


class Timing(NamedTuple):
    milliseconds: float  # for a step
    draft_tokens: float  # for a request in a step
    accepted_tokens: float


async def answer(flags: list[str], steps: int) -> None:
    """In a version's process: for each number of requests on standard input, print a `Timing`."""
    from ayaserver.backends.choose import create_backend
    from ayaserver.checkpoint.checkpoint import open_checkpoint
    from ayaserver.settings import parse

    _, settings = parse(["serve", *flags], {})
    backend = create_backend(settings, open_checkpoint(settings))
    try:
        speculates = (await backend.start()).reads_predictions
        if not speculates and "--speculation=off" not in flags:
            sys.exit("The engine started without speculation.")
        print(REPLY + json.dumps(sys.modules["ayaserver"].__file__), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            timing = await time_steps(backend, int(line), steps, speculates)
            print(REPLY + json.dumps(timing), flush=True)
    finally:
        await backend.stop()


def sampling_for(number: int, speculates: bool) -> "Sampling":
    from ayaserver.contract import Sampling

    endless = MAX_MODEL_LEN - PROMPT_TOKENS
    if not speculates:
        return Sampling(max_tokens=endless, temperature=0)
    # The seed chooses among three tokens, whatever the logits. So both versions write the same
    # text, and some draft tokens are accepted, on any branch of a tree.
    bias = dict.fromkeys((10, 11, 12), 1e6)
    return Sampling(max_tokens=endless, temperature=1e4, seed=number, logit_bias=bias)


async def time_steps(backend: "Backend", requests: int, steps: int, speculates: bool) -> Timing:
    """A request gets one output for each step. The clock starts once all are past their prefill."""
    outputs, marks, timed = [0] * requests, [], asyncio.Event()

    async def follow(number: int) -> None:
        prompt, sampling = [100 + number] * PROMPT_TOKENS, sampling_for(number, speculates)
        async for _ in backend.generate(uuid.uuid4().hex, prompt, sampling):
            outputs[number] += 1
            if number == 0 and min(outputs) > WARM_UP_STEPS:
                marks.append((time.perf_counter(), backend.stats()))
                if len(marks) > steps:
                    timed.set()
        raise RuntimeError("A request filled its context. Lower --steps.")

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(follow(number)) for number in range(requests)]
        await timed.wait()
        for task in tasks:
            task.cancel()
    while backend.stats().running:  # the other version gets an idle card
        await asyncio.sleep(0.005)
    (started, before), (ended, after) = marks[0], marks[steps]
    if after.preemptions:
        raise RuntimeError("The KV cache ran out. Lower --steps.")
    return Timing(
        (ended - started) / steps * 1000,
        (after.draft_tokens - before.draft_tokens) / steps / requests,
        (after.accepted_tokens - before.accepted_tokens) / steps / requests,
    )


@contextmanager
def version(checkout: Path, flags: list[str], steps: int) -> Iterator[Callable[[int], Timing]]:
    """Start a checkout's engine, and yield a function that times a number of requests on it."""
    source = checkout / "server"
    program = (
        "import asyncio, sys; from benchmarks.against import answer; "
        "asyncio.run(answer(sys.argv[2:], int(sys.argv[1])))"
    )
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [sys.executable, "-c", program, str(steps), *flags],
        cwd=OURS,
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def reply() -> list | str:
            for line in process.stdout:
                if line.startswith(REPLY):
                    return json.loads(line.removeprefix(REPLY))
            sys.exit(f"The version in {checkout} failed. Its log says why.")

        def ask(requests: int) -> Timing:
            print(requests, file=process.stdin, flush=True)
            return Timing(*reply())

        if not Path(imported := reply()).is_relative_to(source):
            sys.exit(f"Python took {imported} in place of the version in {checkout}.")
        yield ask


def compare(
    options: argparse.Namespace, folder: Path, quantization: str, speculation: str
) -> list[str]:
    """Print a row for each number of requests, and return those that miss the target."""
    most = max(options.requests)
    settings = {
        "model_dir": folder,
        "backend": "torch",
        "load_format": "dummy",
        "dtype": "bfloat16",
        "quantization": quantization,
        "speculation": speculation,
        "max_model_len": MAX_MODEL_LEN,
        "max_num_seqs": most,
        "kv_cache_tokens": max(MAX_MODEL_LEN, most * KV_TOKENS_PER_REQUEST),
    }
    flags, misses = [f"--{name}={value}" for name, value in settings.items()], []
    with ExitStack() as stack:
        # One start after the other, since each times its kernels.
        checkouts = options.checkout.resolve(), OURS
        versions = [stack.enter_context(version(each, flags, options.steps)) for each in checkouts]
        for requests in options.requests:
            timings: tuple[list[Timing], ...] = [], []
            for number in range(options.rounds):
                for side in (1, 0) if number % 2 else (0, 1):
                    timings[side].append(versions[side](requests))
            cells, miss = judge(*timings)
            print(f"| {quantization} | {speculation} | {requests} | {cells} |", flush=True)
            if miss:
                misses.append(f"{quantization}, speculation {speculation}, {requests}: {miss}.")
    return misses


def judge(theirs: list[Timing], ours: list[Timing]) -> tuple[str, str | None]:
    """A row's figures, and how they miss the target, if they do."""
    old, new = (Timing(*map(statistics.median, zip(*each, strict=True))) for each in (theirs, ours))
    ratio = new.milliseconds / old.milliseconds
    rounds = [b.milliseconds / a.milliseconds for a, b in zip(theirs, ours, strict=True)]
    cells = (
        f"{old.milliseconds:.3f} | {new.milliseconds:.3f} | {ratio:.3f} | "
        f"{min(rounds):.3f} to {max(rounds):.3f} | "
        f"{old.draft_tokens:.2f}; {new.draft_tokens:.2f} | "
        f"{old.accepted_tokens:.2f}; {new.accepted_tokens:.2f}"
    )
    if abs(new.draft_tokens - old.draft_tokens) > LIKE_WORK * old.draft_tokens:
        return cells, "the versions checked unlike numbers of draft tokens"
    return cells, f"a step takes over {MOST} times as long" if ratio > MOST else None


def main() -> None:
    # Not at the top: the other version imports this file too, and may lack what that needs.
    from benchmarks.serving.models import find_model, prepare

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a folder with the other version's server/")
    parser.add_argument("--model", default="8b", help="8b, or a folder with config.json")
    parser.add_argument("--formats", nargs="+", default=["none", "int8", "nf4"])
    parser.add_argument(
        "--speculation",
        nargs="+",
        default=["off", "16"],
        help="off or numbers; with auto, each version would choose its own work",
    )
    parser.add_argument("--requests", nargs="+", type=int, default=[1, 16, 64])
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--steps", type=int, default=60, help="timed in each round")
    options = parser.parse_args()
    if not (options.checkout / "server/ayaserver").is_dir():
        parser.error(f"{options.checkout} holds no server/ayaserver")
    print(
        "| Weights | Speculation | Requests | Theirs (ms) | Ours (ms) | Ratio | In single rounds "
        "| Draft tokens: theirs; ours | Accepted: theirs; ours |"
    )
    print("|---|---|" + "--:|" * 7, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = prepare(find_model(options.model), "plain", Path(scratch))
        cases = itertools.product(options.formats, options.speculation)
        misses = [miss for case in cases for miss in compare(options, folder, *case)]
    sys.exit("\n".join(misses) or 0)


if __name__ == "__main__":
    main()
