"""How many answers may be under way. A full queue shuts out neither other keys nor urgency."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ayaserver.errors import RequestError
from ayaserver.settings import Settings


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._max_running = settings.max_num_seqs
        self._limit = settings.max_num_seqs + settings.max_queued_requests
        self._open: Counter[tuple[str, float]] = Counter()

    @contextmanager
    def hold(self, sequences: int, key: str, priority: float) -> Iterator[None]:
        if not self._has_room(sequences, key, priority):
            raise RequestError(
                f"The queue is full: {self._open.total()} answers are under way, and the limit "
                f"is {self._limit}. Try again shortly.",
                status=429,
                code="queue_full",
            )
        self._open[key, priority] += sequences
        try:
            yield
        finally:
            self._open[key, priority] -= sequences
            if not self._open[key, priority]:
                del self._open[key, priority]

    def _has_room(self, sequences: int, key: str, priority: float) -> bool:
        # An idle server takes any request, or one larger than the queue could never succeed.
        if not self._open or (excess := self._open.total() + sequences - self._limit) <= 0:
            return True
        less_urgent = sum(count for (_, other), count in self._open.items() if other > priority)
        own = sum(count for (other, _), count in self._open.items() if other == key)
        share = max(self._limit // len({key, *(other for other, _ in self._open)}), 1)
        return excess <= min(less_urgent, self._max_running) or own + sequences <= share
