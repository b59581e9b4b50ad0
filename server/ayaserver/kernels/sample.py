"""Sampling without a sort.

top_k and top_p each come down to a least logit that may be chosen. It is found exactly, four bits
a pass, by weighing the tokens above sixteen trial cutoffs. The token is then the winner of an
exponential race among those that remain. Programs share a row by chunks, and all sums are taken in
a fixed order, so a row's result does not depend on the other rows.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.batch import upload
from ayaserver.kernels.reference import Draw

CHUNK = tl.constexpr(4096)
TRIALS = tl.constexpr(16)
LOWEST_KEY = -(2**31)


@triton.jit
def _load_chunk(
    logits: tl.tensor, best: tl.tensor, shaping: tl.tensor, floors: tl.tensor, VOCAB: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Token ids, their logits as integers of the same order, and their weights (0 if cut off)."""
    row = tl.program_id(1)
    tokens = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    x = tl.load(logits + row.to(tl.int64) * VOCAB + tokens, tokens < VOCAB, -float("inf"))
    bits = x.to(tl.int32, bitcast=True)
    keys = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    weights = tl.exp((x - tl.load(best + row)) * tl.load(shaping + 2 * row))
    kept = (weights >= tl.load(shaping + 2 * row + 1)) & (keys >= tl.load(floors + row))
    return tokens, keys, tl.where(kept, weights, 0.0)


@triton.jit(do_not_specialize=["shift", "by_count"])
def _weigh(
    logits: tl.tensor,
    best: tl.tensor,
    shaping: tl.tensor,
    floors: tl.tensor,
    cutoffs: tl.tensor,
    sums: tl.tensor,
    shift: int,
    by_count: int,
    VOCAB: tl.constexpr,
) -> None:
    _, keys, weights = _load_chunk(logits, best, shaping, floors, VOCAB)
    weights = tl.where(by_count != 0, 1.0, weights)
    row, trials = tl.program_id(1), tl.arange(0, TRIALS)
    tried = (tl.load(cutoffs + row).to(tl.int64) + (trials.to(tl.int64) << shift)).to(tl.int32)
    above = tl.sum(tl.where(keys[None, :] >= tried[:, None], weights[None, :], 0.0), 1)
    tl.store(sums + (row * tl.num_programs(0) + tl.program_id(0)) * TRIALS + trials, above)


@triton.jit(do_not_specialize=["shift", "by_count"])
def _narrow(
    sums: tl.tensor,
    goals: tl.tensor,
    cutoffs: tl.tensor,
    shift: int,
    by_count: int,
    CHUNKS: tl.constexpr,
) -> None:
    """Raise the cutoff to the highest trial that still leaves the goal above it."""
    BLOCK: tl.constexpr = triton.next_power_of_2(CHUNKS)
    row, trials, chunks = tl.program_id(0), tl.arange(0, TRIALS), tl.arange(0, BLOCK)[:, None]
    above = tl.sum(
        tl.load(sums + (row * CHUNKS + chunks) * TRIALS + trials, chunks < CHUNKS, 0.0), 0
    )
    # The first pass turns top_p, a share, into a weight.
    goal = tl.load(goals + row) * tl.where((shift == 28) & (by_count == 0), tl.max(above), 1.0)
    step = tl.max(tl.where(above >= goal, trials, 0)).to(tl.int64) << shift
    cutoff = tl.load(cutoffs + row) + step
    tl.debug_barrier()  # every thread has read what is now overwritten
    tl.store(goals + row, goal)
    tl.store(cutoffs + row, cutoff.to(tl.int32))


@triton.jit
def _race(
    logits: tl.tensor,
    best: tl.tensor,
    shaping: tl.tensor,
    floors: tl.tensor,
    seeds: tl.tensor,
    speeds: tl.tensor,
    winners: tl.tensor,
    VOCAB: tl.constexpr,
) -> None:
    tokens, _, weights = _load_chunk(logits, best, shaping, floors, VOCAB)
    chunk, row = tl.program_id(0), tl.program_id(1)
    a, b, c, d = tl.rand4x(tl.load(seeds + row), chunk * CHUNK + tl.arange(0, CHUNK // 4))
    u = tl.maximum(tl.interleave(tl.interleave(a, b), tl.interleave(c, d)), 1e-10)
    # The shortest times decide, and 1 - u would round them away.
    speed = weights / tl.where(u < 1e-3, u + u * u / 2, -tl.log(1 - u))
    fastest, at = tl.max(speed), row * tl.num_programs(0) + chunk
    tl.store(speeds + at, fastest)
    tl.store(winners + at, tl.min(tl.where(speed == fastest, tokens, VOCAB - 1)))


def sample(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    greedy = [draw.temperature == 0 for draw in draws]
    best, likeliest = logits.max(-1)
    if all(greedy):
        return likeliest
    (rows, vocab), device = logits.shape, logits.device
    chunks = triton.cdiv(vocab, CHUNK.value)
    shaping = upload(torch.tensor([(1 / (d.temperature or 1), d.min_p) for d in draws]), device)
    floors = torch.full((rows,), LOWEST_KEY, dtype=torch.int32, device=device)
    sums = logits.new_empty(rows, chunks, TRIALS.value)

    # A goal that cannot be met leaves a row's floor where it is.
    counts = [float(d.top_k) if 0 < d.top_k < vocab else math.inf for d in draws]
    shares = [max(d.top_p, 1e-30) if d.top_p < 1 else math.inf for d in draws]
    for by_count, wanted in ((1, counts), (0, shares)):
        if min(wanted) < math.inf:
            goals, cutoffs = (
                upload(torch.tensor(wanted), device),
                torch.full_like(floors, LOWEST_KEY),
            )
            for shift in range(28, -1, -4):
                _weigh[(chunks, rows)](
                    logits, best, shaping, floors, cutoffs, sums, shift, by_count, vocab
                )
                _narrow[(rows,)](sums, goals, cutoffs, shift, by_count, chunks, num_warps=1)
            floors = torch.maximum(floors, cutoffs)

    seeds = upload(torch.tensor([draw.seed for draw in draws]), device)
    speeds, winners = logits.new_empty(rows, chunks), likeliest.new_empty(rows, chunks)
    _race[(chunks, rows)](logits, best, shaping, floors, seeds, speeds, winners, vocab, num_warps=8)
    tokens = winners.gather(1, speeds.argmax(1, keepdim=True))[:, 0]
    return (
        torch.where(upload(torch.tensor(greedy), device), likeliest, tokens)
        if any(greedy)
        else tokens
    )
