"""One replica under a load, step by step as its scheduler would run it, but with no model."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ayaserver.planning.speed import Speed
from ayaserver.sizes import KV_BLOCK_TOKENS, prefill_budget


@dataclass(frozen=True, kw_only=True)
class Load:
    """Requests that are all alike."""

    input_tokens: int
    output_tokens: int
    shared_tokens: int = 0  # of the input: a prefix that all of them have


@dataclass(frozen=True, kw_only=True)
class Replica:
    speed: Speed
    max_num_seqs: int
    max_num_batched_tokens: int
    kv_cache_tokens: int
    caches_prefixes: bool
    prefix_readers: int  # how many decodes of a step share one read of their prefix

    def cached_prefix(self, load: Load) -> int:
        """The whole blocks that no request computes or stores again."""
        reusable = min(load.shared_tokens, load.input_tokens - 1) * self.caches_prefixes
        return reusable - reusable % KV_BLOCK_TOKENS

    def places(self, load: Load) -> int:
        """How many run at once. On average each has half of its answer, and half a block spare."""
        prefix = self.cached_prefix(load)
        own = load.input_tokens - prefix + (load.output_tokens + KV_BLOCK_TOKENS) // 2
        return max(min((self.kv_cache_tokens - prefix) // own, self.max_num_seqs), 1)


class Arrival(NamedTuple):
    seconds: float
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """From the last skipped request's first token to the last request's."""

    seconds: float
    first_token_seconds: list[float]  # of each counted request
    token_seconds: float  # between an answer's tokens, on average
    decoding: float  # sequences, on average
    prefill_share: float  # of the time: what prompts add to the steps
    full_share: float  # of the time, in which a request waited for a place

    @property
    def p90(self) -> float:
        return p90(self.first_token_seconds)

    @property
    def open_requests(self) -> float:
        return self.decoding + sum(self.first_token_seconds) / self.seconds


def p90(values: Sequence[float]) -> float:
    return sorted(values)[math.ceil(0.9 * len(values)) - 1]


class _Simulation:
    def __init__(self, replica: Replica, load: Load, arrivals: Sequence[Arrival]) -> None:
        self._replica, self._load, self._arrivals = replica, load, arrivals
        self._prefix, self._places = replica.cached_prefix(load), replica.places(load)
        self.now, self._steps, self._admitted = 0.0, 0, 0
        self._computed: int | None = None  # of the one prompt that needs another step
        self._decodes: list[tuple[int, int]] = []  # a heap: each one's last step, and its tokens
        self._own_tokens = 0  # that the decodes have in the cache, beyond the prefix
        self.waits: list[float] = []
        self.start_counting()

    def start_counting(self) -> None:
        self.since = self.now
        self.tokens, self.decoding, self.prefilling, self.full = 0, 0.0, 0.0, 0.0

    def advance(self) -> None:
        """One step with a prefill, or else all steps until something changes."""
        speed, count = self._replica.speed, len(self._decodes)
        if not count and self._computed is None:
            self.now = max(self.now, self._next_arrival())
        tokens, pairs, finished = self._prefill(count)
        reads = self._own_tokens + self._prefix * -(-count // self._replica.prefix_readers)
        seconds = speed.seconds(count + tokens) + reads * speed.cached_token_seconds
        seconds += pairs * speed.attention_seconds
        is_full = count + finished + (self._computed is not None) >= self._places
        steps = 1 if tokens else self._decodes[0][0] - self._steps
        if not (tokens or is_full):
            steps = min(steps, math.ceil((self._next_arrival() - self.now) / seconds))
        passed = steps * (seconds + count * (steps - 1) / 2 * speed.cached_token_seconds)

        if is_full:
            self.full += max(self.now + passed - max(self._next_arrival(), self.now), 0)
        if tokens:
            alone = speed.seconds(count) + reads * speed.cached_token_seconds if count else 0
            self.prefilling += seconds - alone
        self.now, self._steps = self.now + passed, self._steps + steps
        self.tokens, self.decoding = self.tokens + count * steps, self.decoding + count * passed
        self._own_tokens += count * steps
        while self._decodes and self._decodes[0][0] <= self._steps:
            self._own_tokens -= heapq.heappop(self._decodes)[1]
        for _ in range(finished):
            # Beside streams, one more step was already queued on the device when it arrived.
            self._start_decoding(self.now + seconds * bool(count))

    def _next_arrival(self) -> float:
        has_more = self._admitted < len(self._arrivals)
        return self._arrivals[self._admitted].seconds if has_more else math.inf

    def _prefill(self, decodes: int) -> tuple[int, float, int]:
        """The step's prompt tokens, the pairs in their attention, and how many prompts end."""
        most, short = (
            self._replica.max_num_batched_tokens,
            self._replica.speed.tokens_beside_streams,
        )
        budget = prefill_budget(most, short if decodes else most, decodes)
        tokens, pairs, finished = 0, 0.0, 0
        while tokens < budget:
            if self._computed is None:
                if self._next_arrival() > self.now or decodes + finished >= self._places:
                    break
                self._computed, self._admitted = self._prefix, self._admitted + 1
            start = self._computed
            end = min(start + budget - tokens, self._load.input_tokens)
            tokens, pairs = tokens + end - start, pairs + (end * end - start * start) / 2
            self._computed = end if end < self._load.input_tokens else None
            finished += self._computed is None
        return tokens, pairs, finished

    def _start_decoding(self, first_token_at: float) -> None:
        arrived, output_tokens = self._arrivals[len(self.waits)]
        self.waits.append(first_token_at - arrived)
        if output_tokens > 1:
            own = self._load.input_tokens - self._prefix
            heapq.heappush(
                self._decodes, (self._steps + output_tokens - 1, own + output_tokens - 1)
            )
            self._own_tokens += own


def simulate(replica: Replica, load: Load, arrivals: Sequence[Arrival], skipped: int) -> Outcome:
    """The first `skipped` arrivals only fill the replica."""
    run = _Simulation(replica, load, arrivals)
    while len(run.waits) < skipped:
        run.advance()
    run.start_counting()
    while len(run.waits) < len(arrivals):
        run.advance()
    seconds = run.now - run.since
    return Outcome(
        seconds=seconds,
        first_token_seconds=run.waits[skipped:],
        token_seconds=run.decoding / run.tokens if run.tokens else 0.0,
        decoding=run.decoding / seconds,
        prefill_share=run.prefilling / seconds,
        full_share=run.full / seconds,
    )
