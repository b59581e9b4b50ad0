"""A step's masks, asked for all at once and awaited for a bounded time."""

import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np

# A step waits this long for its masks. The card has about as much work queued by then.
WAIT_SECONDS = 0.01


class Constraint(Protocol):
    """One sequence's place in its grammar."""

    @property
    def late(self) -> bool:
        """Its next mask has missed a step, and has still not come: it should sit steps out."""

    def advance(self, token: int) -> bool:
        """Accept `token`, and return whether the answer is complete."""

    def ask(self, draft: Sequence[int]) -> None:
        """Note that masks are wanted: for the next token, and after each token of `draft`."""

    def start(self) -> None:
        """Have the wanted masks made, without waiting for them."""

    def masks(self, until: float) -> np.ndarray:
        """The first of those masks, as many as there are by `until` on the monotonic clock."""


def fill_masks(
    grammars: Sequence[Constraint],
    out: np.ndarray,
    drafts: Sequence[Sequence[int]] | None = None,
    seconds: float = WAIT_SECONDS,
) -> list[int]:
    """Write packed masks to `out`, of int32 and [rows, `mask_words`]. Return each grammar's count.

    Token t is allowed if bit t % 32 of word t // 32 is set. Each grammar has one row, in order, and
    one more for each token of its draft. Rows past its count are left as they were: the draft
    leaves the grammar there, or time ran out. A count of 0 is a late mask. That sequence must not
    sample in this step, and its last row is to be computed again once it is no longer `late`.
    """
    drafts = drafts or [()] * len(grammars)
    for grammar, draft in zip(grammars, drafts, strict=True):
        grammar.ask(draft)
    for grammar in grammars:  # so that different grammars work side by side
        grammar.start()
    until, row, counts = time.monotonic() + seconds, 0, []
    for grammar, draft in zip(grammars, drafts, strict=True):
        masks = grammar.masks(until)
        if count := len(masks):
            out[row : row + count] = masks
        counts.append(count)
        row += 1 + len(draft)
    return counts
