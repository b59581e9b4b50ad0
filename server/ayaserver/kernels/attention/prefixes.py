"""How a step tells the kernels which of its tokens share the start of their context.

A task is some blocks of a shared prefix, for up to TASK_TOKENS tokens. It gives each of them one
part of its result. The rest of a token's context is read as usual, and all parts are then merged.

`Batch.shared_prefixes` is int32. It has each token's number of shared blocks, then each token's
number of such parts, and then the tasks. A task is its tokens, filled up with -1; a sequence with
the prefix in its block table; its first and its end block; and which part it gives.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ayaserver.sizes import aligned_words

TASK_TOKENS = 16
TASK_WORDS = TASK_TOKENS + 4
BUSY_TASKS = 32  # with a program for each KV head, these fill a card
MAX_PARTS = 16
MIN_BLOCKS = 3  # of a task, unless the prefix is shorter


class Prefix(NamedTuple):
    blocks: int
    sequence: int
    tokens: list[int]  # at least two, and none in another prefix


def most_parts(tokens: int) -> int:
    return min(max(1024 // tokens, 4), MAX_PARTS)


def words_for(tokens: int) -> int:
    return 2 * aligned_words(tokens) + max(BUSY_TASKS, tokens // 2) * TASK_WORDS


def pack_prefixes(prefixes: Sequence[Prefix], tokens: int) -> np.ndarray:
    """Its size depends only on `tokens`: the step's decodes, or all tokens of its trees."""
    packed = np.zeros(words_for(tokens), np.int32)
    skipped, parts = packed[: 2 * aligned_words(tokens)].reshape(2, -1)
    tasks, filled = packed[2 * aligned_words(tokens) :].reshape(-1, TASK_WORDS), 0
    tasks[:] = -1
    tiles = sum(-(-len(prefix.tokens) // TASK_TOKENS) for prefix in prefixes)
    for blocks, sequence, members in prefixes:
        count = max(min(BUSY_TASKS // tiles, most_parts(tokens), blocks // MIN_BLOCKS), 1)
        skipped[members], parts[members] = blocks, count
        ranges = [
            (sequence, n * blocks // count, (n + 1) * blocks // count, n) for n in range(count)
        ]
        for first in range(0, len(members), TASK_TOKENS):
            tile, own = members[first : first + TASK_TOKENS], tasks[filled : filled + count]
            own[:, : len(tile)], own[:, TASK_TOKENS:] = tile, ranges
            filled += count
    return packed


def unpack_prefixes(packed: Tensor, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's shared blocks, each token's parts, and the tasks."""
    skipped, parts = packed[: 2 * aligned_words(tokens)].view(2, -1)
    return skipped, parts, packed[2 * aligned_words(tokens) :].view(-1, TASK_WORDS)
