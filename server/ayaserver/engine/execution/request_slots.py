"""Which row of a table on the device belongs to which sequence."""

from collections.abc import Collection

from ayaserver.engine.scheduling.sequence import Sequence


class RequestSlots:
    """A sequence keeps its row until it has ended, or is absent when another needs one."""

    def __init__(self, count: int) -> None:
        self._free = list(range(count))[::-1]
        self.taken: dict[Sequence, int] = {}
        self.known = [0] * count  # how many of its sequence's tokens each row has been given

    def assign(self, sequences: Collection[Sequence]) -> list[int]:
        if new := [sequence for sequence in sequences if sequence not in self.taken]:
            for absent in self.taken.keys() - sequences:
                if absent.ended or len(self._free) < len(new):
                    self._free.append(self.taken.pop(absent))
            for sequence in new:
                row = self.taken[sequence] = self._free.pop()
                self.known[row] = 0
        return [self.taken[sequence] for sequence in sequences]
