"""Finds the least logit that top_k or top_p allows, exactly and without a sort.

Logits are read as integers of the same order, their keys. Each pass weighs the tokens above
sixteen trial keys, which settles four more bits of the cutoff. Programs share a row by chunks, and
sums are taken in a fixed order, so a row's result does not depend on the other rows.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.target import cdiv

CHUNK = tl.constexpr(4096)
TRIALS = tl.constexpr(16)
LOWEST_KEY = -(2**31)
NO_GOAL = tl.constexpr(float("inf"))  # such a row is skipped


@triton.jit
def key_of(logit: tl.tensor) -> tl.tensor:
    bits = logit.to(tl.int32, bitcast=True)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def load_chunk(
    logits: tl.tensor, shaping: tl.tensor, floors: tl.tensor, VOCAB: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Token ids, keys and weights, which are 0 below the row's floor or its min_p.

    A row of `shaping` is the best logit, the inverse temperature and min_p.
    """
    row = tl.program_id(1)
    tokens = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    x = tl.load(logits + row.to(tl.int64) * VOCAB + tokens, tokens < VOCAB, -float("inf"))
    shaping += 3 * row
    keys, weights = key_of(x), tl.exp((x - tl.load(shaping)) * tl.load(shaping + 1))
    kept = (weights >= tl.load(shaping + 2)) & (keys >= tl.load(floors + row))
    return tokens, keys, tl.where(kept, weights, 0.0)


@triton.jit(do_not_specialize=["shift", "by_count"])
def _weigh(
    logits: tl.tensor,
    shaping: tl.tensor,
    floors: tl.tensor,
    goals: tl.tensor,
    cutoffs: tl.tensor,
    sums: tl.tensor,
    shift: int,
    by_count: int,
    VOCAB: tl.constexpr,
) -> None:
    row, trials = tl.program_id(1), tl.arange(0, TRIALS)
    if tl.load(goals + row) < NO_GOAL:
        _, keys, weights = load_chunk(logits, shaping, floors, VOCAB)
        weights = tl.where(by_count != 0, 1.0, weights)
        tried = (tl.load(cutoffs + row) + (trials.to(tl.int64) << shift)).to(tl.int32)
        above = tl.sum(tl.where(keys[None, :] >= tried[:, None], weights[None, :], 0.0), 1)
        tl.store(sums + (row * tl.num_programs(0) + tl.program_id(0)) * TRIALS + trials, above)


@triton.jit(do_not_specialize=["shift"])
def _narrow(
    sums: tl.tensor, goals: tl.tensor, cutoffs: tl.tensor, shift: int, CHUNKS: tl.constexpr
) -> None:
    """Raise the cutoff to the highest trial that still leaves the goal above it."""
    BLOCK: tl.constexpr = triton.next_power_of_2(CHUNKS)
    row, trials, chunks = tl.program_id(0), tl.arange(0, TRIALS), tl.arange(0, BLOCK)[:, None]
    goal = tl.load(goals + row)
    if goal < NO_GOAL:
        parts = tl.load(sums + (row * CHUNKS + chunks) * TRIALS + trials, chunks < CHUNKS, 0.0)
        trial = tl.max(tl.where(tl.sum(parts, 0) >= goal, trials, 0))
        cutoff = tl.load(cutoffs + row) + (trial.to(tl.int64) << shift)
        tl.store(cutoffs + row, cutoff.to(tl.int32))


def raise_floors(
    logits: Tensor, shaping: Tensor, floors: Tensor, goals: Tensor, by_count: bool
) -> Tensor:
    """Each row's highest key with its goal, a count or a weight, of tokens at or above it."""
    rows, vocab = logits.shape
    chunks = cdiv(vocab, CHUNK.value)
    sums, cutoffs = (
        logits.new_empty(rows, chunks, TRIALS.value),
        torch.full_like(floors, LOWEST_KEY),
    )
    for shift in range(28, -1, -4):
        _weigh[(chunks, rows)](
            logits=logits,
            shaping=shaping,
            floors=floors,
            goals=goals,
            cutoffs=cutoffs,
            sums=sums,
            shift=shift,
            by_count=int(by_count),
            VOCAB=vocab,
        )
        _narrow[(rows,)](sums, goals, cutoffs, shift=shift, CHUNKS=chunks, num_warps=1)
    return torch.maximum(floors, cutoffs)
