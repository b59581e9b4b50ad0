"""What the sampling kernels take."""

from typing import NamedTuple

from torch import Tensor


class SamplingParams(NamedTuple):
    """How to sample one row. The seed alone decides its random numbers."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int


class LogitsChanges(NamedTuple):
    """What to do to some rows of logits, in this order: bias, penalties and a grammar's mask."""

    # [rows, 7]: the row of logits; its row of `seen` and of `masks`, or -1; where its biases start
    # and end; and where the draft tokens above it start and end, which count as generated.
    rows: Tensor
    penalties: Tensor  # [rows, 3]: repetition, presence and frequency
    # [request slots, vocabulary]: 0 if a token is not in the text, else 1 + times generated
    seen: Tensor
    biased: Tensor  # token ids, none twice in one row's range
    biases: Tensor
    draft_tokens: Tensor
    masks: Tensor  # [masks, words of 32 bits]: a set bit allows a token
