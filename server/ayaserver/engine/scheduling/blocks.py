"""Which blocks of the KV cache are in use, and which still hold a prefix worth reusing."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence

# Padding tokens write here, so it is never handed out.
SPARE_BLOCK = 0


class BlockPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._users = [0] * (size + 1)
        self._free = OrderedDict.fromkeys(range(1, size + 1))  # the first is overwritten first
        self._by_digest: dict[bytes, int] = {}
        self._digests: dict[int, bytes] = {}

    @property
    def free(self) -> int:
        return len(self._free)

    def find(self, digests: Iterable[bytes]) -> list[int]:
        """The blocks of the longest known prefix."""
        blocks = []
        for digest in digests:
            if digest not in self._by_digest:
                break
            blocks.append(self._by_digest[digest])
        return blocks

    def take(self, count: int, shared: Sequence[int] = ()) -> list[int] | None:
        """Claim `shared` and `count` more blocks, or nothing if too few are free."""
        if count + sum(block in self._free for block in shared) > self.free:
            return None
        for block in shared:
            self._free.pop(block, None)
        fresh = [self._free.popitem(last=False)[0] for _ in range(count)]
        self.forget(fresh)
        blocks = [*shared, *fresh]
        for block in blocks:
            self._users[block] += 1
        return blocks

    def release(self, blocks: Sequence[int]) -> None:
        for block in reversed(blocks):  # a prefix's end is useless without its start
            self._users[block] -= 1
            if not self._users[block]:
                self._free[block] = None
                self._free.move_to_end(block, last=block in self._digests)

    def remember(self, block: int, digest: bytes) -> None:
        if digest not in self._by_digest:
            self._by_digest[digest], self._digests[block] = block, digest

    def forget(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            if block in self._digests:
                del self._by_digest[self._digests.pop(block)]
