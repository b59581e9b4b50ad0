"""Scoring labels after one prompt, as branches of the sequence that computed it.

The prompt's last token scores every label's first token. Each longer label is a branch, which
shares the prompt's full blocks. One branch at a time writes into the sequence's own last blocks, so
the work goes on even in a full cache. Others borrow blocks for a single step, and start from a copy
of the prompt's unfinished block.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.blocks import BlockPool
from ayaserver.engine.scheduling.sequence import Sequence


class LabelToken(NamedTuple):
    """The log-probability of `token`, from the logits at `position`."""

    label: int
    position: int
    token: int


class Branch(Sequence):
    """The prompt and all but the last token of a label. It is never queued, and samples nothing."""

    def __init__(self, trunk: "LabelSequence", label: int) -> None:
        super().__init__(trunk.id, [*trunk.tokens, *trunk.labels[label][:-1]], trunk.sampling)
        self.trunk, self.label = trunk, label
        self.blocks, self.computed = trunk.blocks, trunk.length
        self.borrowed: list[int] = []
        self.copy: tuple[int, int] | None = None  # from one block to another, before the step


class LabelSequence(Sequence):
    _own_tokens: int  # of the first label left, which are in the sequence's own blocks

    def __init__(self, request_id: str, prompt: list[int], sampling: Sampling) -> None:
        super().__init__(request_id, prompt, sampling)
        self.labels = sampling.labels
        self.spare_tokens = max(map(len, self.labels)) - 1
        self._start_again()

    @property
    def in_prefill(self) -> bool:
        return super().in_prefill or self.tokens_to_score > 0

    @property
    def tokens_to_score(self) -> int:
        if self.computed < self.length:
            return 0
        return sum(len(self.labels[label]) - 1 for label in self._left) - self._own_tokens

    @property
    def totals(self) -> list[float] | None:
        """Each label's log-probability, once all its parts have been read."""
        if len(self.scores) < sum(map(len, self.labels)):
            return None
        totals = [0.0] * len(self.labels)
        for wanted, score in self.scores.items():
            totals[wanted.label] += score
        return totals

    def branch(
        self, pool: BlockPool, block_tokens: int, tokens: int, most: int
    ) -> Iterator[tuple[Branch, int]]:
        """Up to `most` branches for this step, and where each starts. They end at `computed`."""
        own = Branch(self, self._left[0])
        start = self.length + self._own_tokens
        own.computed = min(own.length, start + tokens)
        tokens -= own.computed - start
        self._own_tokens = own.computed - self.length
        if own.computed == own.length:
            self._own_tokens = 0
            del self._left[0]
        yield own, start

        full, rest = divmod(self.length, block_tokens)
        for _ in range(most - 1):
            if not self._left or (needed := len(self.labels[self._left[0]]) - 1) > tokens:
                return
            if not (borrowed := pool.take(-(-(rest + needed) // block_tokens))):
                return
            other, tokens = Branch(self, self._left.pop(0)), tokens - needed
            other.blocks, other.computed = self.blocks[:full] + borrowed, other.length
            other.borrowed = borrowed
            other.copy = (self.blocks[full], borrowed[0]) if rest else None
            yield other, self.length

    def lose_blocks(self) -> None:
        super().lose_blocks()
        self._own_tokens = 0

    def distrust_cache(self) -> None:
        super().distrust_cache()
        self._start_again()

    def _start_again(self) -> None:
        self.scores: dict[LabelToken, float] = {}
        self._left = [index for index, label in enumerate(self.labels) if len(label) > 1]
        self._own_tokens = 0


def label_tokens_of(
    sequence: Sequence, start: int, end: int
) -> tuple[LabelSequence, list[LabelToken]] | None:
    """What the tokens from `start` to `end` must score, and for whom."""
    if isinstance(sequence, Branch):
        trunk, label = sequence.trunk, sequence.trunk.labels[sequence.label]
        following = enumerate(label[start - trunk.length + 1 : end - trunk.length + 1], start)
        return trunk, [LabelToken(sequence.label, position, token) for position, token in following]
    if isinstance(sequence, LabelSequence) and end == sequence.length:
        return sequence, [
            LabelToken(i, end - 1, label[0]) for i, label in enumerate(sequence.labels)
        ]
    return None


def new_sequence(request_id: str, prompt: list[int], sampling: Sampling) -> Sequence:
    return (LabelSequence if sampling.labels else Sequence)(request_id, prompt, sampling)
