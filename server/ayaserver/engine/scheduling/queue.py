"""The waiting sequences, indexed so that a step looks at only a few of them."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Generic, TypeVar

from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.policy import Running, Share, share_of

T = TypeVar("T")
Rank = tuple[float, ...]


class _Sorted(Generic[T]):
    """Items by rank, the lowest first. No two have the same."""

    def __init__(self) -> None:
        self.ranks: dict[T, Rank] = {}
        self.entries: list[tuple[Rank, T]] = []

    def put(self, item: T, rank: Rank) -> None:
        self.discard(item)
        self.ranks[item] = rank
        insort(self.entries, (rank, item))

    def discard(self, item: T) -> None:
        if item in self.ranks:
            del self.entries[bisect_left(self.entries, (self.ranks.pop(item),))]


class Queue:
    """Keeps shares, each share's requests and each request's sequences in the policy's order."""

    def __init__(self, running: Running[Sequence]) -> None:
        self._running, self._numbers = running, count()
        self._shares: _Sorted[Share] = _Sorted()
        self._groups: defaultdict[Share, _Sorted[str]] = defaultdict(_Sorted)
        self._sequences: defaultdict[tuple[Share, str], _Sorted[Sequence]] = defaultdict(_Sorted)
        self._by_length: _Sorted[Sequence] = _Sorted()

    def __iter__(self) -> Iterator[Sequence]:
        return iter(self._by_length.ranks)

    def __len__(self) -> int:
        return len(self._by_length.ranks)

    def __contains__(self, sequence: object) -> bool:
        return sequence in self._by_length.ranks

    def add(self, sequence: Sequence) -> None:
        arrival = sequence.arrived, next(self._numbers)
        self._by_length.put(sequence, (sequence.sampling.priority, sequence.length, *arrival))
        self._sequences[share_of(sequence), sequence.sampling.group].put(sequence, arrival)
        self._reorder(sequence)

    def discard(self, sequence: Sequence) -> None:
        """Call this also for one that has stopped running, since its share then moves up."""
        self._by_length.discard(sequence)
        self._sequences[share_of(sequence), sequence.sampling.group].discard(sequence)
        self._reorder(sequence)

    def shortlist(self, boosted: Sequence | None, full: bool) -> list[Sequence]:
        """All that the policy's line can hold, or just its first unless the slots are `full`."""
        shares = {share for _, share in self._shares.entries[:1]}
        for (share, _), running in self._running.of_request.items() if full else ():
            if running > 1 and share in self._groups:
                (fewest_running, *_), _ = self._groups[share].entries[0]
                if running > fewest_running + 1:
                    shares.add(share)
        firsts = [self._first_of(share) for share in shares]
        return [boosted, *firsts] if boosted and boosted in self else firsts

    def shortest(self) -> Sequence:
        """Among the most urgent."""
        return self._by_length.entries[0][1]

    def one_of_each_request(self) -> Iterator[Sequence]:
        return (sequences.entries[0][1] for sequences in self._sequences.values())

    def _first_of(self, share: Share) -> Sequence:
        _, group = self._groups[share].entries[0]
        return self._sequences[share, group].entries[0][1]

    def _reorder(self, sequence: Sequence) -> None:
        share, group = request = share_of(sequence), sequence.sampling.group
        sequences, groups = self._sequences[request], self._groups[share]
        if sequences.entries:
            groups.put(group, (self._running.of_request[request], *sequences.entries[0][0]))
        else:
            groups.discard(group)
            del self._sequences[request]
        if groups.entries:
            rank = sequence.sampling.priority, self._running.of_share[share], *groups.entries[0][0]
            self._shares.put(share, rank)
        else:
            self._shares.discard(share)
            del self._groups[share]
