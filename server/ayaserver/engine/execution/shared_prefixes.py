"""Finds a step's chunks that start with the same blocks, so that attention reads those once."""

from itertools import accumulate

import numpy as np

from ayaserver.engine.scheduling.step import Step
from ayaserver.kernels.attention.prefixes import Prefix
from ayaserver.sizes import KV_BLOCK_TOKENS

LEAST_SAVED_BLOCKS = 96  # fewer reads than these cost less than one more kernel in each layer


def shared_prefixes(step: Step, least_saved: int = LEAST_SAVED_BLOCKS) -> list[Prefix]:
    """Each chunk is in at most one. Where prefixes nest, these are the ones that save the most."""
    firsts = [chunk.sequence.blocks[0] for chunk in step if chunk.start >= KV_BLOCK_TOKENS]
    if len(set(firsts)) == len(firsts):
        return []
    tables = [chunk.sequence.blocks[: chunk.start // KV_BLOCK_TOKENS] for chunk in step]
    order = sorted(range(len(step)), key=tables.__getitem__)
    saved, runs = _best_runs(_common_lengths([tables[index] for index in order]))
    if saved < least_saved:
        return []
    starts = list(accumulate((chunk.num_tokens for chunk in step), initial=0))
    return [
        Prefix(
            blocks, order[first], [t for n in order[first:end] for t in range(*starts[n : n + 2])]
        )
        for blocks, first, end in runs
    ]


def _common_lengths(tables: list[list[int]]) -> list[int]:
    """How many blocks each table starts with in common with the next."""
    lengths = np.array([len(table) for table in tables])
    padded = -1 - np.arange(len(tables))[:, None].repeat(lengths.max() + 1, 1)  # each its own way
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = [b for table in tables for b in table]
    return (padded[1:] != padded[:-1]).argmax(1).tolist()


def _best_runs(common: list[int]) -> tuple[int, list[tuple[int, int, int]]]:
    """The reads saved, and runs of neighbouring tables: their shared blocks, first and end.

    The tables are the leaves of a tree of prefixes. A subtree is one run, or its children's runs.
    """
    # The open subtrees, from the root down: shared blocks, first table, and their children's best.
    stack: list[tuple[int, int, int, list[tuple[int, int, int]]]] = [(0, 0, 0, [])]
    for end, blocks in enumerate([*common, 0], 1):
        first, saved = end - 1, 0
        runs: list[tuple[int, int, int]] = []
        while stack[-1][0] > blocks:
            own, first, more, others = stack.pop()
            saved, runs = saved + more, others + runs
            if own * (end - first - 1) >= saved:
                saved, runs = own * (end - first - 1), [(own, first, end)]
        if stack[-1][0] == blocks:
            _, first, more, others = stack.pop()
            saved, runs = saved + more, others + runs
        stack.append((blocks, first, saved, runs))
    return stack[0][2:]
