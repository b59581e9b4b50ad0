"""Who goes first, and who is preempted. Both backends' schedulers ask this.

A lower `priority` goes first. Within one priority, keys get equal numbers of running sequences, and
so do the requests of one key. Arrival breaks ties. So only a whole priority can starve, or a
sequence that is always preempted before its next token. After a while, the oldest of those gets a
boost ahead of everyone.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar
from weakref import WeakKeyDictionary

from ayaserver.contract import Sampling

PATIENCE_SECONDS = 5.0
BOOST_TOKENS = 256
CPU_LOGITS_A_STEP = 2**21  # for one request: more would pause the other streams

Share = tuple[int, str]  # a priority and a key


class Contender(Protocol):
    sampling: Sampling
    arrived: float
    ended: bool

    @property
    def generated(self) -> int: ...


C = TypeVar("C", bound=Contender)


def cpu_logits_budget(vocab_size: int) -> int:
    """The tokens with logits that one request may have in a CPU's step."""
    return max(CPU_LOGITS_A_STEP // vocab_size, 1)


def share_of(sequence: Contender) -> Share:
    return sequence.sampling.priority, sequence.sampling.key


class Running(Generic[C]):
    """The running sequences, in the order of their admission, counted by share and by request."""

    def __init__(self, sequences: Iterable[C] = ()) -> None:
        self._sequences: dict[C, tuple[Share, str]] = {}
        self.of_share: Counter[Share] = Counter()
        self.of_request: Counter[tuple[Share, str]] = Counter()
        for sequence in sequences:
            self.append(sequence)

    def __iter__(self) -> Iterator[C]:
        return iter(self._sequences)

    def __len__(self) -> int:
        return len(self._sequences)

    def __contains__(self, sequence: object) -> bool:
        return sequence in self._sequences

    def append(self, sequence: C) -> None:
        share, group = self._sequences[sequence] = share_of(sequence), sequence.sampling.group
        _count(self.of_share, share, 1)
        _count(self.of_request, (share, group), bool(group))

    def remove(self, sequence: C) -> None:
        share, group = self._sequences.pop(sequence)
        _count(self.of_share, share, -1)
        _count(self.of_request, (share, group), -bool(group))


class _Setback(NamedTuple):
    """A sequence's first preemption since its last token."""

    generated: int
    at: float
    repeated: bool = False


class Policy(Generic[C]):
    def __init__(
        self, clock: Callable[[], float] = time.monotonic, most_running: float = math.inf
    ) -> None:
        """One request's sequences run at most `most_running` at a time."""
        self._clock, self._most_running = clock, most_running
        self.boosted: C | None = None
        self._boost_ends = 0  # in generated tokens
        self._served_at: dict[int, float] = {}  # by priority
        self._setbacks: WeakKeyDictionary[C, _Setback] = WeakKeyDictionary()
        self._last_boost_at = -math.inf
        self._calm_since = -math.inf  # nobody has been passed over for longer

    def level(self, sequence: C) -> float:
        return -math.inf if sequence is self.boosted else sequence.sampling.priority

    def line(self, waiting: Iterable[C], running: Running[C]) -> list[C]:
        """The sequence that most deserves to run, and then those that may pass it in a full engine.

        If the first can preempt nobody, others can only take a slot from their own key's requests.
        """
        largest: dict[Share, int] = {}
        for (share, _), count in running.of_request.items():
            if count > largest.get(share, 1):
                largest[share] = count
        ranks = {sequence: self._rank(sequence, running) for sequence in waiting}
        firsts: dict[Share, C] = {}
        for sequence in sorted(ranks, key=ranks.__getitem__):
            share, (_, _, of_request, _) = share_of(sequence), ranks[sequence]
            may_start = not firsts or largest.get(share, 0) > of_request + 1
            if may_start and of_request < self._most_running:
                firsts.setdefault(share, sequence)
        return list(firsts.values())

    def last(self, running: Running[C]) -> C:
        """The sequence to preempt when the cache is full."""
        return max(running, key=lambda sequence: self._rank(sequence, running))

    def preempted_by(
        self, newcomer: C, running: Running[C], spared: Collection[C] = ()
    ) -> C | None:
        """The sequence to preempt for `newcomer`, if there is one."""
        level, of_key, of_request, _ = self._rank(newcomer, running)

        def is_preempted(other: C) -> bool:
            if (other_level := self.level(other)) != level:
                return other_level > level
            # With a lead of only one, the two would swap for ever.
            if other.sampling.key != newcomer.sampling.key:
                return running.of_share[share_of(other)] > of_key + 1
            return (
                running.of_request.get((share_of(other), other.sampling.group), 0) > of_request + 1
            )

        candidates = (other for other in running if is_preempted(other) and other not in spared)
        return max(candidates, key=lambda other: self._rank(other, running), default=None)

    def note_preemption(self, sequence: C) -> None:
        """Work that is lost again and again does not count as service."""
        first = self._setbacks.get(sequence)
        if first and first.generated == sequence.generated:
            self._setbacks[sequence] = first._replace(repeated=True)
            self._calm_since = min(self._calm_since, first.at)
        else:
            self._setbacks[sequence] = _Setback(sequence.generated, self._clock())

    def age(self, served: Iterable[C], everyone: Iterable[C]) -> None:
        """Call this for each step. Boosts come one at a time, with a rest between them.

        `everyone` is read only when someone may be overdue, which is once in some seconds.
        """
        now = self._clock()
        self._served_at |= {sequence.sampling.priority: now for sequence in served}
        if self.boosted:
            self._last_boost_at = now
            if self.boosted.ended or self.boosted.generated >= self._boost_ends:
                self.boosted = None
        elif max(self._calm_since, self._last_boost_at) < (deadline := now - PATIENCE_SECONDS):
            self._served_at = {each: at for each, at in self._served_at.items() if at >= deadline}
            since = {sequence: self._passed_over_since(sequence) for sequence in everyone}
            self._calm_since = min(since.values(), default=now)
            if overdue := [sequence for sequence in since if since[sequence] < deadline]:
                self.boosted = min(overdue, key=lambda sequence: sequence.arrived)
                self._boost_ends = self.boosted.generated + BOOST_TOKENS

    def _passed_over_since(self, sequence: C) -> float:
        since = max(sequence.arrived, self._served_at.get(sequence.sampling.priority, -math.inf))
        setback = self._setbacks.get(sequence)
        if setback and setback.repeated and setback.generated == sequence.generated:
            return min(since, setback.at)
        return since

    def _rank(self, sequence: C, running: Running[C]) -> tuple[float, int, int, float]:
        """Lower is better: the level, how many run of its key and of its request, and arrival."""
        share = share_of(sequence)
        of_request = running.of_request.get((share, sequence.sampling.group), 0)
        return self.level(sequence), running.of_share.get(share, 0), of_request, sequence.arrived


def _count(counts: Counter[Any], name: object, change: int) -> None:
    counts[name] += change
    if not counts[name]:
        del counts[name]
