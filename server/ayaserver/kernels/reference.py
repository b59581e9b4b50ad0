"""What each kernel computes, in plain torch. These serve on a CPU and wherever a kernel fails."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.kernels.batch import Batch
from ayaserver.kernels.matrices import NF4_VALUES, QuantizedMatrix


class Draw(NamedTuple):
    """How to sample one row. The seed alone decides its random numbers."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int


def add_norm(
    residual: Tensor,
    updates: Sequence[Tensor],
    update_scale: float,
    weight: Tensor,
    eps: float,
    centered: bool,
) -> tuple[Tensor, Tensor]:
    """Add up to two updates to the residual. Return its LayerNorm or RMSNorm, and the sum."""
    total = residual.float()
    for update in updates:
        total = total.add(update, alpha=update_scale)
    norm = functional.layer_norm if centered else functional.rms_norm
    normed = norm(total, weight.shape, weight.float(), eps=eps)
    return normed.to(residual.dtype), total.to(residual.dtype)


def rope(qkv: Tensor, rotations: Tensor, interleaved: bool, cache: Tensor, batch: Batch) -> Tensor:
    """Rotate queries and keys, store keys and values, and return the queries [rows, heads, dim].

    `rotations` is [positions, cosine and sine, dim / 2].
    `cache` is [key and value, heads, blocks, tokens in a block, dim].
    """
    _, kv_heads, _, _, dim = cache.shape
    heads = qkv.view(len(qkv), -1, dim)
    cos, sin = rotations[batch.positions, None].unbind(2)
    pair_axis, pairs = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    x, y = heads[:, :-kv_heads].float().unflatten(-1, pairs).unbind(pair_axis)
    rotated = torch.stack((x * cos - y * sin, y * cos + x * sin), pair_axis).flatten(-2)
    rotated = rotated.to(qkv.dtype)
    entries = torch.stack((rotated[:, -kv_heads:], heads[:, -kv_heads:])).transpose(1, 2)
    cache.flatten(2, 3).index_copy_(2, batch.slots.long(), entries)
    return rotated[:, :-kv_heads].contiguous()


def attention(
    queries: Tensor, cache: Tensor, batch: Batch, scale: float, window: int | None
) -> Tensor:
    """Causal attention over each sequence's cached keys and values: [rows, heads * dim]."""
    _, kv_heads, _, block_tokens, dim = cache.shape
    out = torch.empty_like(queries)
    start = 0
    for table, count, length in zip(
        batch.tables, batch.row_counts, batch.context_lengths, strict=True
    ):
        rows = slice(start, start + count)
        start += count
        blocks = cache.index_select(2, table[: -(-length // block_tokens)])
        keys, values = blocks.flatten(2, 3)[:, None, :, :length]
        if count == 1:  # the heads that share a key act as the rows of one product
            seen = slice(-(window or length), None)
            grouped = queries[rows].view(1, kv_heads, -1, dim)
            out[rows] = functional.scaled_dot_product_attention(
                grouped, keys[:, :, seen], values[:, :, seen], scale=scale
            ).reshape(1, -1, dim)
            continue
        distance = batch.positions[rows, None] - torch.arange(length, device=out.device)
        visible = (distance >= 0) & (distance < (window or length))
        out[rows] = functional.scaled_dot_product_attention(
            queries[None, rows].transpose(1, 2), keys, values, visible, scale=scale, enable_gqa=True
        )[0].transpose(0, 1)
    return out.flatten(1)


def swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, -1)
    return functional.silu(gate) * up


def dequantize(matrix: QuantizedMatrix, dtype: torch.dtype) -> Tensor:
    rows, columns = matrix.shape
    strips = len(matrix.words)
    if matrix.bits == 8:
        codes = matrix.words.view(torch.int8).view(strips, rows, 4, 4, 2, 2)
        weights = codes.permute(1, 0, 3, 5, 2, 4).reshape(rows, -1) * matrix.scales[:, None]
    else:
        packed = matrix.words.view(torch.uint8).view(strips, rows, 4, 2, 4).permute(1, 0, 3, 4, 2)
        pairs = _nf4_pairs(matrix.device)
        scales = matrix.scales.transpose(0, 1).reshape(rows, -1, 1)
        weights = functional.embedding(packed.int(), pairs).reshape(*scales.shape[:2], -1) * scales
    return weights.view(rows, -1)[:, :columns].to(dtype)


@functools.cache
def _nf4_pairs(device: torch.device) -> Tensor:
    """Both values of each possible byte, the low nibble's first."""
    values = torch.tensor(NF4_VALUES, device=device)
    return torch.cartesian_prod(values, values).flip(1)


def sample(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    """Choose a token for each row of float32 logits, after min_p, top_k and top_p in that order."""
    return torch.stack([_sample_row(row, draw) for row, draw in zip(logits, draws, strict=True)])


def _sample_row(logits: Tensor, draw: Draw) -> Tensor:
    if draw.temperature == 0:
        return logits.argmax()
    weights = ((logits - logits.max()) / draw.temperature).exp()
    weights[weights < draw.min_p] = 0
    if 0 < draw.top_k < len(logits):
        weights[logits < logits.topk(draw.top_k, sorted=False).values.min()] = 0
    if draw.top_p < 1:
        weights[weights < _nucleus_floor(weights, draw.top_p)] = 0
    generator = torch.Generator(logits.device).manual_seed(draw.seed)
    # An exponential race: unlike a search of the running sum, rounding rarely changes its winner.
    times = -torch.rand(len(logits), generator=generator, device=logits.device).log()
    return (weights / times).argmax()


def _nucleus_floor(weights: Tensor, top_p: float) -> Tensor:
    """The least weight in the nucleus, found by ordering only as many as it may hold."""
    target, count = top_p * weights.sum(), 64
    while True:
        top = weights.topk(min(count, len(weights))).values
        short = int((top.cumsum(0) < target).sum())
        if short < len(top) or count >= len(weights):
            return top[min(short, len(top) - 1)]
        count *= 16
