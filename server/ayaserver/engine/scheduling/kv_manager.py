"""Gives sequences their blocks of the KV cache, and finds the prefixes that they can reuse."""

import math
from collections.abc import Iterable

from ayaserver.engine.scheduling.blocks import BlockPool
from ayaserver.engine.scheduling.sequence import Sequence


class KvManager:
    def __init__(self, blocks: int, block_tokens: int, reuse_prefixes: bool) -> None:
        self.pool, self.block_tokens = BlockPool(blocks), block_tokens
        self._reuse_prefixes = reuse_prefixes

    def admit(self, sequence: Sequence) -> bool:
        """Give it blocks for all its tokens so far, or none if too few are free."""
        shared = self.pool.find(self._reusable(sequence))
        needed = self._blocks_for(sequence.length + sequence.spare_tokens)
        if (blocks := self.pool.take(needed - len(shared), shared)) is None:
            return False
        sequence.blocks, sequence.computed = blocks, len(shared) * self.block_tokens
        sequence.reused_blocks |= bool(shared)
        return True

    def tokens_to_compute(self, sequence: Sequence, prefills: Iterable[Sequence]) -> float:
        """If it were admitted now. Infinite if it should wait for a block of one of `prefills`."""
        digests = self._reusable(sequence)
        found = len(self.pool.find(digests))
        if missing := digests[found : found + 1]:
            for other in prefills:
                if self._digests(other, len(other.tokens))[found : found + 1] == missing:
                    return math.inf
        return sequence.length - found * self.block_tokens

    def grow(self, sequence: Sequence, tokens: int) -> bool:
        """Give it blocks for `tokens` in all, or none if too few are free."""
        if (missing := self._blocks_for(tokens) - len(sequence.blocks)) <= 0:
            return True
        fresh = self.pool.take(missing)
        sequence.blocks += fresh or ()
        return fresh is not None

    def remember(self, sequence: Sequence, start: int, end: int) -> None:
        """Offer for reuse the blocks that the tokens from `start` to `end` have filled."""
        first = max(start - 1, 0) // self.block_tokens
        if end // self.block_tokens > first:  # most steps fill no block
            for index, digest in enumerate(self._digests(sequence, end)[first:], first):
                self.pool.remember(sequence.blocks[index], digest)

    def release(self, sequence: Sequence) -> None:
        self.pool.release(sequence.blocks)
        sequence.lose_blocks()

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_tokens)

    def _reusable(self, sequence: Sequence) -> list[bytes]:
        # A token must be computed to be scored or sampled from.
        tokens = sequence.scored if sequence.is_scoring else sequence.length - 1
        return self._digests(sequence, 0 if sequence.distrusts_cache else tokens)

    def _digests(self, sequence: Sequence, tokens: int) -> list[bytes]:
        blocks = tokens // self.block_tokens if self._reuse_prefixes else 0
        return sequence.digests(blocks, self.block_tokens)
