"""One trial of random arrivals: whether the server kept within the limits at one rate."""

from dataclasses import dataclass
from itertools import pairwise

from benchmarks.serving.client import WATCH_SECONDS
from benchmarks.serving.rounds import Reply, percentile
from benchmarks.serving.workloads import RandomArrivals

FIRST_TOKEN_SECONDS = 2.5  # at p90
BETWEEN_TOKENS_SECONDS = 0.1  # at p99


@dataclass(frozen=True)
class Trial:
    rate: float
    passed: bool
    first_token_p90_ms: float  # a lower bound, if the trial was stopped early
    between_tokens_p99_ms: float
    share_sent: float  # of the counted requests
    stopped_early: bool
    client_lag_p99_ms: float  # how late the client's own timer fired


class Referee:
    """Watches a trial, and ends it once it has surely failed or the last first token has come.

    After that token a server only finishes its answers, with no prompt in the way. Such short gaps
    would thin out the long ones, and traffic that goes on has none of them.
    """

    def __init__(self, workload: RandomArrivals) -> None:
        self._workload = workload
        self._counted = workload.requests - workload.lead_in
        self._waits = [0.0] * self._counted  # so far, for those without a token
        self._seen = [0] * self._counted  # each one's arrivals
        self._sent = self._long_gaps = 0
        self._gaps: list[float] = []
        self._looks: list[float] = []

    def is_over(self, now: float, replies: list[Reply]) -> bool:
        self._looks.append(now)
        if any(reply.tokens not in (0, self._workload.tokens_out) for reply in replies):
            raise RuntimeError(f"an answer did not have its {self._workload.tokens_out} tokens")
        counted = replies[self._workload.lead_in :]
        self._sent = len(counted)
        for index, reply in enumerate(counted):
            times, seen = reply.arrivals, self._seen[index]
            self._waits[index] = (times[0] if times else now) - reply.sent
            if len(times) > seen:
                gaps = [b - a for a, b in pairwise(times[max(seen - 1, 0) :])]
                self._gaps += gaps
                self._long_gaps += sum(gap > BETWEEN_TOKENS_SECONDS for gap in gaps)
                self._seen[index] = len(times)
        is_late = percentile(self._waits, 90) > FIRST_TOKEN_SECONDS
        is_halting = self._long_gaps > self._counted * self._workload.tokens_out / 100
        return all(self._seen) or is_late or is_halting

    def verdict(self) -> Trial:
        wait, gap = percentile(self._waits, 90), percentile(self._gaps, 99)
        lag = percentile((b - a - WATCH_SECONDS for a, b in pairwise(self._looks)), 99)
        is_whole = all(self._seen)
        return Trial(
            rate=self._workload.rate,
            passed=is_whole and wait <= FIRST_TOKEN_SECONDS and gap <= BETWEEN_TOKENS_SECONDS,
            first_token_p90_ms=1e3 * wait,
            between_tokens_p99_ms=1e3 * gap,
            share_sent=self._sent / self._counted,
            stopped_early=not is_whole,
            client_lag_p99_ms=1e3 * max(lag, 0),
        )
