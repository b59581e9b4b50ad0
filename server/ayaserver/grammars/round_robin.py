"""Whose grammar is tried next. Keys are served round-robin, as are one key's priorities."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator

from ayaserver.grammars import wire
from ayaserver.grammars.remote import Worker
from ayaserver.grammars.wire import Owner

# A queued request holds its worker, so the last workers are kept for those who have few.
_KEPT_FOR_KEYS, _KEPT_FOR_PRIORITIES, _FEW = 16, 16, 32


class RoundRobin:
    def __init__(self) -> None:
        self._clock = itertools.count(1)
        self._last: dict[str | Owner, int] = {}  # when each waiting key or owner was last served

    def take(self, waiting: Collection[Worker], started: Collection[Worker]) -> Iterator[Worker]:
        """Those of `waiting` that may start, in order. Drawing one counts as serving its owner."""
        queues: dict[Owner, list[Worker]] = {}
        for worker in waiting:
            for owner in worker.owners:
                queues.setdefault(owner, []).append(worker)
        self._last = {who: self._last.get(who, 0) for o in queues for who in (o, o.key)}
        held = Counter(who for worker in started for who in _holders(worker))
        for free in range(wire.WORKERS - len(started), 0, -1):
            owners = [owner for owner, queue in queues.items() if queue and _may(owner, held, free)]
            if not owners:
                return
            owner = min(owners, key=lambda o: (self._last[o.key], self._last[o], o.priority))
            worker = queues[owner][0]
            for each in worker.owners:
                queues[each].remove(worker)
            held.update(_holders(worker))
            self._last[owner] = self._last[owner.key] = next(self._clock)
            yield worker


def _holders(worker: Worker) -> set[str | Owner]:
    return {who for owner in worker.owners for who in (owner, owner.key)}


def _may(owner: Owner, held: Counter[str | Owner], free: int) -> bool:
    if free <= _KEPT_FOR_KEYS:
        return held[owner.key] < _FEW
    return free > _KEPT_FOR_KEYS + _KEPT_FOR_PRIORITIES or held[owner] < _FEW
