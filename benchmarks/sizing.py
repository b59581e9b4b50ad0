"""Hold `plan`'s highest rate, from `verify`'s timings, to the one measured with random arrivals.

One start runs `verify`, and then each load at two rates. The prediction is within 20% if nine in
ten first tokens are in time at 1/1.2 of it, and are not at 1/0.8 of it. Any other flag is verify's.

A trial is short, so it starts with requests already running. And of many
random traces it takes a typical one: one whose own highest rate, simulated, is nearest to the
long run's. So a trial tests the step times and the scheduling, and not the luck of its trace.
"""

import argparse
import asyncio
import json
import math
import os
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from ayaserver import logs
from ayaserver.contract import Sampling
from ayaserver.planning import sizing
from ayaserver.planning.simulation import Arrival, Load, Replica, p90, simulate
from ayaserver.settings import parse
from ayaserver.verifying.run import verified
from ayaserver.verifying.session import Session

BELOW, ABOVE = 1 / 1.2, 1 / 0.8
TRACES = 200
UNCOUNTED = 0.2  # of the arrivals, at the start


@dataclass(frozen=True)
class Trace:
    """The same requests at any rate."""

    load: Load
    running: int  # at the start, each at another point of its answer
    filling_seconds: float
    times: list[float]  # at one request a second

    @property
    def skipped(self) -> int:
        return self.running + int(UNCOUNTED * len(self.times))

    def at(self, rate: float) -> list[Arrival]:
        answer = self.load.output_tokens
        # Those that start first decode while the others are prefilled, so they have most left.
        left = (math.ceil(answer * (1 - index / self.running)) for index in range(self.running))
        later = (Arrival(self.filling_seconds + at / rate, answer) for at in self.times)
        return [*(Arrival(0, tokens) for tokens in left), *later]

    def p90(self, replica: Replica, rate: float) -> float:
        return simulate(replica, self.load, self.at(rate), self.skipped).p90


@dataclass
class Answer:
    arrived: float
    token_times: list[float] = field(default_factory=list)


def typical_trace(
    replica: Replica, load: Load, rate: float, target: float, seconds: float
) -> Trace:
    steady = sizing.at_rate(replica, load, rate)
    # Where first tokens are late for want of a place, the moments that count are the full ones.
    is_full = steady.decoding > replica.places(load) / 2
    running = replica.places(load) if is_full else max(round(steady.decoding), 1)
    count = max(round(rate * seconds), 10)
    filling = simulate(replica, load, [Arrival(0, load.output_tokens)] * running, 0).seconds
    traces = [
        Trace(load, running, filling, sizing.random_times(count, seed)) for seed in range(TRACES)
    ]

    def distance(trace: Trace) -> float:
        """It is just in time at `rate`, and clearly in time and late at the two that are tried."""
        below, at, above = (
            trace.p90(replica, rate * share) / target for share in (BELOW, 1, ABOVE)
        )
        return abs(math.log(at)) + max(below - 0.7, 0) + max(1.6 - above, 0)

    return min(traces, key=distance)


async def play(session: Session, trace: Trace, rate: float, target: float) -> list[Answer]:
    """Until every request has its first token, or is well past its time."""
    arrivals = trace.at(rate)
    prompts = [session.noise(trace.load.input_tokens) for _ in arrivals]
    started = time.perf_counter()
    answers = [Answer(started + arrival.seconds) for arrival in arrivals]

    async def request(prompt: list[int], arrival: Arrival, answer: Answer) -> None:
        await asyncio.sleep(answer.arrived - time.perf_counter())
        sampling = session.at_random(arrival.output_tokens)
        async for output in session.stream(prompt, sampling):
            answer.token_times += [time.perf_counter()] * len(output.token_ids)

    tasks = [
        asyncio.create_task(request(*each)) for each in zip(prompts, arrivals, answers, strict=True)
    ]
    deadline = answers[-1].arrived + 1.5 * target
    while time.perf_counter() < deadline and not all(each.token_times for each in answers):
        await asyncio.sleep(0.02)
    for task in tasks:
        if not task.cancel():
            task.result()
    await asyncio.wait(tasks)
    await session.complete([0], Sampling(max_tokens=1))  # the steps under way have ended
    return answers


async def try_rate(
    session: Session, replica: Replica, trace: Trace, rate: float, target: float
) -> bool:
    """Print the trial's line, and return whether its first tokens were in time."""
    expected = simulate(replica, trace.load, trace.at(rate), trace.skipped)
    preemptions = session.backend.stats().preemptions
    answers = await play(session, trace, rate, target)
    counted = answers[trace.skipped :]
    waits = [
        each.token_times[0] - each.arrived if each.token_times else math.inf for each in counted
    ]
    firsts = [each.token_times[0] for each in answers if each.token_times]
    start, end = firsts[min(trace.skipped, len(firsts) - 1) - 1], max(firsts)
    gaps = [
        later - earlier
        for each in answers
        for earlier, later in zip(each.token_times, each.token_times[1:], strict=False)
        if start <= earlier and later <= end
    ]
    pairs = {
        "filled in s": (trace.filling_seconds, firsts[: trace.running][-1] - answers[0].arrived),
        "median s": (
            sorted(expected.first_token_seconds)[len(waits) // 2],
            sorted(waits)[len(waits) // 2],
        ),
        "p90 s": (expected.p90, p90(waits)),
        "ms a token": (1e3 * expected.token_seconds, 1e3 * sum(gaps) / max(len(gaps), 1)),
        "decoding": (expected.decoding, sum(gaps) / max(end - start, 1e-9)),
        "window s": (expected.seconds, end - start),
    }
    figures = ", ".join(f"{name} {ours:.3g}|{real:.3g}" for name, (ours, real) in pairs.items())
    preemptions = session.backend.stats().preemptions - preemptions
    print(f"  {rate:.3g}/s, {len(waits)} counted: {figures}, preemptions {preemptions}", flush=True)
    return p90(waits) <= target


async def try_load(session: Session, replica: Replica, spec: str, seconds: float) -> bool:
    input_tokens, output_tokens, target = map(float, spec.split(","))
    load = Load(input_tokens=int(input_tokens), output_tokens=int(output_tokens))
    if not (found := sizing.size(replica, load, 1, target)):
        print(f"{spec}: plan says that no rate is in time")
        return False
    rate = found.highest_rate
    print(f"{spec}: plan says {rate:.3g}/s, bound by {found.bound_by}. Predicted|measured:")
    trace = typical_trace(replica, load, rate, target, seconds)
    if not trace.p90(replica, rate * BELOW) <= target < trace.p90(replica, rate * ABOVE):
        print(
            "  so short a trial cannot tell: raise --trial, or lower the time for the first token"
        )
        return False
    below = await try_rate(session, replica, trace, rate * BELOW, target)
    above = await try_rate(session, replica, trace, rate * ABOVE, target)
    print("  plan's rate is", "too high" if not below else "too low" if above else "within 20%")
    return below and not above


async def measure(options: argparse.Namespace, flags: list[str]) -> bool:
    _, settings = parse(["verify", *flags], os.environ)
    logs.configure(settings.log_format, settings.log_level)
    async with verified(settings) as (report, session):
        if options.report:
            options.report.write_text(json.dumps(report.as_json(), indent=2))
        for check in report.checks:
            print("ok  " if check.ok else "FAIL", f"{check.name}: {check.detail}")
        print("Left out:", report.left_out)
        if not (session and (speed := report.speed)) or (report.skipped and not report.ok):
            return False
        print(
            "Step ms:",
            *(f"{tokens}:{1e3 * each:.2f}" for tokens, each in speed.step_seconds.items()),
            f"\nns for a cached token {1e9 * speed.cached_token_seconds:.1f},",
            f"for a pair in attention {1e9 * speed.attention_seconds:.2f}.",
            f"Tokens beside streams {speed.tokens_beside_streams}, cached {session.cache_tokens}.",
            flush=True,
        )
        replica = sizing.replica_of(
            session.plan, speed, session.cache_tokens, settings.enable_prefix_caching
        )
        met = [await try_load(session, replica, spec, options.trial) for spec in options.loads]
        return report.ok and all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--loads", nargs="+", required=True, metavar="IN,OUT,SECONDS",
        help="tokens in, tokens out, and the time for the first token",
    )  # fmt: skip
    parser.add_argument(
        "--trial", type=float, default=10, help="seconds of arrivals at plan's rate"
    )
    parser.add_argument("--report", type=Path, help="file for verify's report")
    sys.exit(0 if asyncio.run(measure(*parser.parse_known_args())) else 1)


if __name__ == "__main__":
    main()
