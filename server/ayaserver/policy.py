"""Who goes first, and who is preempted. Both backends' schedulers ask this.

A lower `priority` goes first. Within one priority, keys get equal numbers of running sequences, and
so do the requests of one key. Arrival breaks ties, so only a whole priority can starve: after a
while, its oldest sequence gets a boost ahead of everyone.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Generic, Protocol, TypeVar

from ayaserver.contract import Sampling

PATIENCE_SECONDS = 5.0
BOOST_TOKENS = 256
CPU_LOGITS_A_STEP = 2**21  # for one request: more would pause the other streams


class Contender(Protocol):
    sampling: Sampling
    arrived: float
    passed_over_since: float | None
    ended: bool

    @property
    def generated(self) -> int: ...


C = TypeVar("C", bound=Contender)


def cpu_logits_budget(vocab_size: int) -> int:
    """The tokens with logits that one request may have in a CPU's step."""
    return max(CPU_LOGITS_A_STEP // vocab_size, 1)


class Policy(Generic[C]):
    def __init__(
        self, clock: Callable[[], float] = time.monotonic, most_running: float = math.inf
    ) -> None:
        """One request's sequences run at most `most_running` at a time."""
        self._clock, self._most_running = clock, most_running
        self._boosted: C | None = None
        self._boost_ends = 0  # in generated tokens
        self._last_boost_at = -math.inf

    def level(self, sequence: C) -> float:
        return -math.inf if sequence is self._boosted else sequence.sampling.priority

    def line(self, waiting: Iterable[C], running: Collection[C]) -> list[C]:
        """Each key's next sequence, in the order in which they deserve to run."""
        rank = self._ranking(running)
        firsts: dict[str, C] = {}
        for sequence in sorted(waiting, key=rank):
            _, _, of_request, _ = rank(sequence)
            if of_request < self._most_running:
                firsts.setdefault(sequence.sampling.key, sequence)
        return list(firsts.values())

    def last(self, running: Collection[C]) -> C:
        """The sequence to preempt when the cache is full."""
        return max(running, key=self._ranking(running))

    def preempted_by(
        self, newcomer: C, running: Collection[C], spared: Collection[C] = ()
    ) -> C | None:
        """The sequence to preempt for `newcomer`, if there is one."""
        rank = self._ranking(running)
        level, of_key, of_request, _ = rank(newcomer)

        def is_preempted(other: C) -> bool:
            other_level, other_of_key, other_of_request, _ = rank(other)
            if other_level != level:
                return other_level > level
            # With a lead of only one, the two would swap for ever.
            if other.sampling.key != newcomer.sampling.key:
                return other_of_key > of_key + 1
            return other_of_request > of_request + 1

        candidates = (other for other in running if other not in spared and is_preempted(other))
        return max(candidates, key=rank, default=None)

    def age(self, served: Iterable[C], everyone: Iterable[C]) -> None:
        """Call this after each step. Boosts come one at a time, with a rest between them."""
        now, priorities = self._clock(), {sequence.sampling.priority for sequence in served}
        overdue = []
        for sequence in everyone:
            if sequence.sampling.priority in priorities:
                sequence.passed_over_since = None
            elif sequence.passed_over_since is None:
                sequence.passed_over_since = now
            elif now - max(sequence.passed_over_since, self._last_boost_at) > PATIENCE_SECONDS:
                overdue.append(sequence)
        if self._boosted:
            self._last_boost_at = now
            if self._boosted.ended or self._boosted.generated >= self._boost_ends:
                self._boosted = None
        elif overdue:
            self._boosted = min(overdue, key=lambda sequence: sequence.arrived)
            self._boost_ends = self._boosted.generated + BOOST_TOKENS

    def _ranking(self, running: Collection[C]) -> Callable[[C], tuple[float, int, int, float]]:
        """Lower is better: the level, how many run of its key and of its request, and arrival."""
        keys = Counter((each.sampling.priority, each.sampling.key) for each in running)
        requests = Counter(each.sampling.group for each in running if each.sampling.group)

        def rank(sequence: C) -> tuple[float, int, int, float]:
            sampling = sequence.sampling
            of_key = keys.get((sampling.priority, sampling.key), 0)
            return self.level(sequence), of_key, requests.get(sampling.group, 0), sequence.arrived

        return rank
