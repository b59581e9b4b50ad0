"""Sampling without a sort: the token is the winner of an exponential race.

A row first races without top_p. If its winner lies in the nucleus, as it usually does, it would
also have won there. Only the other rows need the nucleus's cutoff, and race again.
"""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.batch import upload
from ayaserver.kernels.sampling.cutoff import (
    CHUNK,
    LOWEST_KEY,
    NO_GOAL,
    key_of,
    load_chunk,
    raise_floors,
)
from ayaserver.kernels.sampling.params import SamplingParams
from ayaserver.kernels.target import cdiv


@triton.jit
def _race(
    logits: tl.tensor,
    shaping: tl.tensor,
    floors: tl.tensor,
    goals: tl.tensor,
    seeds: tl.tensor,
    speeds: tl.tensor,
    winners: tl.tensor,
    VOCAB: tl.constexpr,
) -> None:
    chunk, row = tl.program_id(0), tl.program_id(1)
    if tl.load(goals + row) < NO_GOAL:
        tokens, _, weights = load_chunk(logits, shaping, floors, VOCAB)
        a, b, c, d = tl.rand4x(tl.load(seeds + row), chunk * CHUNK + tl.arange(0, CHUNK // 4))
        u = tl.maximum(tl.interleave(tl.interleave(a, b), tl.interleave(c, d)), 1e-10)
        # The shortest times decide, and 1 - u would round them away.
        speed = weights / tl.where(u < 1e-3, u + u * u / 2, -tl.log(1 - u))
        fastest, at = tl.max(speed), row * tl.num_programs(0) + chunk
        tl.store(speeds + at, fastest)
        tl.store(winners + at, tl.min(tl.where(speed == fastest, tokens, VOCAB - 1)))


@triton.jit
def _rank(
    logits: tl.tensor,
    shaping: tl.tensor,
    floors: tl.tensor,
    chosen: tl.tensor,
    sums: tl.tensor,
    VOCAB: tl.constexpr,
) -> None:
    """A chunk's whole weight, and its weight above the row's chosen token."""
    row = tl.program_id(1)
    _, keys, weights = load_chunk(logits, shaping, floors, VOCAB)
    own = key_of(tl.load(logits + row.to(tl.int64) * VOCAB + tl.load(chosen + row)))
    sums += 2 * (row * tl.num_programs(0) + tl.program_id(0))
    tl.store(sums, tl.sum(weights))
    tl.store(sums + 1, tl.sum(tl.where(keys > own, weights, 0.0)))


def sample(logits: Tensor, params: Sequence[SamplingParams]) -> Tensor:
    best, likeliest = logits.max(-1)
    if not any(each.temperature for each in params):
        return likeliest
    (rows, vocab), device = logits.shape, logits.device
    chunks = cdiv(vocab, CHUNK.value)
    counts = [each.top_k if 0 < each.top_k < vocab else math.inf for each in params]
    shares = [max(each.top_p, 1e-30) if each.top_p < 1 else math.inf for each in params]
    settings = [(0, 1 / (each.temperature or 1), each.min_p) for each in params]
    shaping = upload(torch.tensor(settings), device)
    shaping[:, 0] = best
    seeds = upload(torch.tensor([each.seed for each in params]), device)
    floors = torch.full((rows,), LOWEST_KEY, dtype=torch.int32, device=device)
    speeds, winners = logits.new_empty(rows, chunks), likeliest.new_empty(rows, chunks)

    def race(floors: Tensor, goals: Tensor) -> Tensor:
        """Rows without a goal keep their last result."""
        _race[(chunks, rows)](
            logits=logits,
            shaping=shaping,
            floors=floors,
            goals=goals,
            seeds=seeds,
            speeds=speeds,
            winners=winners,
            VOCAB=vocab,
            num_warps=8,
        )
        return winners.gather(1, speeds.argmax(1, keepdim=True))[:, 0]

    if min(counts) < math.inf:
        goals = upload(torch.tensor(counts, dtype=torch.float32), device)
        floors = raise_floors(logits, shaping, floors, goals, by_count=True)
    tokens = race(floors, torch.zeros_like(best))
    if min(shares) < math.inf:
        sums = logits.new_empty(rows, chunks, 2)
        _rank[(chunks, rows)](
            logits=logits, shaping=shaping, floors=floors, chosen=tokens, sums=sums, VOCAB=vocab
        )
        total, above = sums.sum(1).unbind(1)
        goals = total * upload(torch.tensor(shares), device)
        goals.masked_fill_(above < goals, math.inf)
        tokens = race(raise_floors(logits, shaping, floors, goals, by_count=False), goals)
    if all(each.temperature for each in params):
        return tokens
    is_greedy = upload(torch.tensor([not each.temperature for each in params]), device)
    return torch.where(is_greedy, likeliest, tokens)
