"""What the LoRA kernels take, and what they compute, in plain torch.

A step's tokens are sorted into segments that share an adapter, so that its matrices are read once
for a whole segment. `segments` is int32 [segments, SEGMENT_WORDS]: a segment's tokens, filled up
with -1, and then its adapter's index, or -1 for none. Every token is in exactly one segment.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ayaserver.kernels.elementwise.reference import swiglu

SEGMENT_TOKENS = 16
SEGMENT_WORDS = 20  # a multiple of 4, so that what follows the segments in an array stays aligned

Base = Callable[[Tensor], Tensor]  # the model's own matmul


class LowRank(NamedTuple):
    """Every adapter's updates to some joined matrices. All but the first are equally high."""

    shrinks: Tensor  # [adapters, matrices, rank, inputs]: each A, times its scale
    expands: Tensor  # [adapters, rank, outputs]: each B, transposed, side by side
    heights: tuple[int, ...]


def most_segments(tokens: int, adapters: int) -> int:
    """Each adapter, and the base model, may leave one segment with a single token."""
    return (tokens + (SEGMENT_TOKENS - 1) * min(adapters + 1, tokens)) // SEGMENT_TOKENS


def segments_of(owners: Sequence[int] | np.ndarray, adapters: int) -> np.ndarray:
    """The segments, from each token's adapter. Their number depends only on that of the tokens."""
    segments = np.full((most_segments(len(owners), adapters), SEGMENT_WORDS), -1, np.int32)
    order = np.argsort(owners, kind="stable")
    in_order = np.asarray(owners)[order]
    place = (np.arange(len(order)) - np.searchsorted(in_order, in_order)) % SEGMENT_TOKENS
    segment = np.cumsum(place == 0) - 1
    segments[segment, place], segments[segment, SEGMENT_TOKENS] = order, in_order
    return segments


def lora(
    x: Tensor, base: Base, updates: LowRank, segments: Tensor, gated: bool, may_fork: bool = False
) -> Tensor:
    """Add each token's update to `base(x)`. If `gated`, return SwiGLU of that."""
    out = base(x)
    owners = segments.new_full((len(x) + 1, 1), -1)  # the last takes what fills the segments up
    owners[segments[:, :SEGMENT_TOKENS].long()] = segments[:, None, SEGMENT_TOKENS, None]
    # Asking a card which adapters are in use would wait for it, which a graph cannot.
    used = range(len(updates.shrinks)) if x.is_cuda else set(owners.flatten().tolist()) - {-1}
    wide, parts = x.float(), out.split(updates.heights, 1)
    for index in used:
        expands = updates.expands[index].split(updates.heights, 1)
        for part, shrink, expand in zip(parts, updates.shrinks[index], expands, strict=True):
            part += torch.where(owners[:-1] == index, wide @ shrink.float().T, 0) @ expand.float()
    return swiglu(out) if gated else out
