"""What short steps gain and cost, with random weights and the engine in this process.

The model is loaded once, and the scheduler's token budget changes between rounds, as if
--max_num_batched_tokens did. Other flags are those of `ayaserver serve`.
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.contract import Output, Sampling
from ayaserver.engine.core import Engine
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.engine.starting.start import start_engine
from ayaserver.protocol.messages import Start
from ayaserver.settings import parse
from benchmarks.serving.models import MODELS, Model, find_model, prepare
from benchmarks.serving.rounds import Reply, alternate
from benchmarks.serving.workloads import MAX_BATCHED_TOKENS, WORKLOADS, Workload

LONG, SHORT, DEFAULT = f"{MAX_BATCHED_TOKENS:,}", "512", "default"
WORK = {"prompt": Workload("a prompt of 7,000 tokens", 1, 7000, 1), "chat": WORKLOADS["chat"]}
AGAINST_LONG = {"prompt": SHORT, "chat": DEFAULT}
MOST_OF_THE_PAUSE = 0.2


@dataclass(frozen=True)
class Case:
    model: Model
    least: dict[str, float]  # of long steps' speed, by work
    variant: str = "plain"
    flags: tuple[str, ...] = ()


CASES = {
    "8b": Case(MODELS["8b"], {"chat": 0.97}),
    "32b-int8": Case(MODELS["32b"], {"prompt": 0.8, "chat": 0.93}, flags=("--quantization=int8",)),
    "32b-gptq": Case(MODELS["32b"], {"prompt": 0.8}, variant="gptq"),
}


def run_round(
    engine: Engine, budget: TokenBudget, workload: Workload, prompts: list[list[int]]
) -> list[Reply]:
    engine.scheduler.token_budget = budget
    salt = uuid4().hex  # each budget gets the same prompts
    due = deque(enumerate(zip(prompts, workload.answer_lengths(), strict=True)))
    began = time.perf_counter()
    sent = [began + delay for delay in workload.delays()]
    arrivals: list[list[float]] = [[] for _ in prompts]
    while due or engine.busy:
        while due and sent[due[0][0]] <= time.perf_counter():
            index, (prompt, length) = due.popleft()
            sampling = Sampling(max_tokens=length, temperature=0, cache_salt=salt, group=str(index))
            engine.scheduler.add(Sequence(str(index), prompt, sampling))
        for name, result in engine.step():
            if not isinstance(result, Output):
                raise RuntimeError(result.message)
            arrivals[int(name)] += [time.perf_counter()] * len(result.token_ids)
    return [Reply(start, times, len(times)) for start, times in zip(sent, arrivals, strict=True)]


def compare(engine: Engine, vocab_size: int, options: argparse.Namespace) -> None:
    default = engine.scheduler.token_budget
    budgets = {LONG: TokenBudget(MAX_BATCHED_TOKENS), SHORT: TokenBudget(512), DEFAULT: default}
    print(f"\n{options.case}: by default, a step beside streams takes {default.short:,} tokens.\n")
    print(f"| Work | Step | Figure | With {LONG} | Ratio | Target | Rounds | Spread of speed |")
    print("|---|---|--:|--:|--:|--:|--:|--:|", flush=True)
    for work, least in CASES[options.case].least.items():
        workload, step = WORK[work], AGAINST_LONG[work]
        runs = {(name, work): partial(run_round, engine, budgets[name]) for name in (step, LONG)}
        outcomes = alternate(runs, WORK, vocab_size, options.repeats, options.seconds).values()
        short, long = outcomes
        if isinstance(short, Exception) or isinstance(long, Exception):
            raise short if isinstance(short, Exception) else long
        rounds = f"{short['rounds']} | {max(short['spread'], long['spread']):.1%}"
        tokens = workload.tokens_in if work == "prompt" else 1  # for each token that comes out
        for measure, unit, scale, target in (
            ("tokens_per_s", "tokens/s", tokens, f"≥ {least}"),
            ("between_tokens_p99_ms", "p99 between tokens (ms)", 1, f"≤ {MOST_OF_THE_PAUSE}"),
        ):
            if measure in short:
                ours, plain = scale * short[measure], scale * long[measure]
                figures = f"{ours:,.1f} | {plain:,.1f} | {ours / plain:.3f} | {target} | {rounds}"
                print(f"| {workload.title}: {unit} | {step} | {figures} |", flush=True)


def main(words: list[str] | None = None) -> None:
    name = "python -m benchmarks.steps"
    parser = argparse.ArgumentParser(name, description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("case", choices=CASES, type=str.lower)
    add("--shapes", type=find_model, help="a folder with config.json, instead of the case's model")
    add("--repeats", type=int, default=3, help="timed rounds of each work (%(default)s)")
    add("--seconds", type=float, default=6, help="after which no round begins (%(default)s)")
    options, flags = parser.parse_known_args(words)
    case = CASES[options.case]
    kv_tokens = max(WORK[work].kv_tokens for work in case.least)
    with tempfile.TemporaryDirectory() as scratch:
        folder = prepare(options.shapes or case.model, case.variant, Path(scratch))
        ours = [f"--model_dir={folder}", "--load_format=dummy", f"--kv_cache_tokens={kv_tokens}"]
        _, settings = parse(["serve", *ours, "--speculation=off", *case.flags, *flags], {})
        start = Start(settings, open_checkpoint(settings), frozenset())
        engine, _ = start_engine(start, lambda trial: None)
        if (most := engine.scheduler.token_budget.most) < MAX_BATCHED_TOKENS:
            sys.exit(f"The plan allows steps of {most:,} tokens, and this needs {LONG}.")
        compare(engine, start.checkpoint.vocab_size, options)


if __name__ == "__main__":
    main()
