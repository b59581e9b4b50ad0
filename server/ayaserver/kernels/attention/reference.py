"""RoPE with the KV write, and paged causal attention, in plain torch."""

from collections.abc import Iterator
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.kernels.attention.cache import KvCache, gather
from ayaserver.kernels.batch import Batch, HeadNorm

# Work is done in pieces of these sizes, so that it stays within the memory planned for the kernels.
QUERIES_TOGETHER = 128
TOKENS_TOGETHER = 4096


def rope(
    qkv: Tensor,
    rotations: Tensor,
    interleaved: bool,
    cache: KvCache,
    batch: Batch,
    norm: HeadNorm | None,
) -> Tensor:
    """Rotate queries and keys, store keys and values, and return the queries [tokens, heads, dim].

    `rotations` is [positions, cosine and sine, dim / 2].
    """
    _, kv_heads, _, block_tokens, dim = cache.shape
    heads = qkv.view(len(qkv), -1, dim)
    cos, sin = rotations[batch.positions, None].unbind(2)
    pair_axis, pairs = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    vectors = heads[:, :-kv_heads].float()
    if norm:
        normalize = functional.layer_norm if norm.centered else functional.rms_norm
        vectors = normalize(vectors, (dim,), eps=norm.eps)
        vectors[:, :-kv_heads] *= norm.query_gains
        vectors[:, -kv_heads:] *= norm.key_gains
    x, y = vectors.unflatten(-1, pairs).unbind(pair_axis)
    rotated = torch.stack((x * cos - y * sin, y * cos + x * sin), pair_axis).flatten(-2)
    rotated = rotated.to(qkv.dtype)
    entries = torch.stack((rotated[:, -kv_heads:], heads[:, -kv_heads:])).transpose(1, 2)
    cache[:, :, batch.slot_mapping // block_tokens, batch.slot_mapping % block_tokens] = entries
    return rotated[:, :-kv_heads].contiguous()


def attention(
    queries: Tensor, cache: KvCache, batch: Batch, scale: float, window: int | None
) -> Tensor:
    """Causal attention over each sequence's cached keys and values: [tokens, heads * dim]."""
    block_tokens, out = cache.shape[3], torch.empty_like(queries)
    starts = list(accumulate(batch.query_lengths, initial=0))
    for first, *others in _alike(batch, block_tokens, window):
        if others:
            at = torch.tensor([first, *others], device=queries.device)
            longest = max(batch.context_lengths[index] for index in (first, *others))
            out[at] = _attend_together(queries[at], cache, batch, at, longest, scale)
        else:
            rows, length = slice(*starts[first : first + 2]), batch.context_lengths[first]
            blocks = gather(
                cache, batch.block_tables[first, : -(-length // block_tokens)], queries.dtype
            )
            entries = _widened(blocks.flatten(2, 3)[:, :, :length])
            _attend_alone(queries[rows], entries, out[rows], scale, window or length)
    return out.flatten(1)


def _alike(batch: Batch, block_tokens: int, window: int | None) -> Iterator[list[int]]:
    """Sequences that can share their calls, which after a short context cost more than the work.

    Each has a single row, of its own index, that sees all of the same number of blocks.
    """
    by_blocks: dict[int, list[int]] = {}
    ends = accumulate(batch.query_lengths)
    for index, (end, length) in enumerate(zip(ends, batch.context_lengths, strict=True)):
        if end == index + 1 and length <= (window or length):
            by_blocks.setdefault(-(-length // block_tokens), []).append(index)
        else:
            yield [index]
    for count, indexes in by_blocks.items():
        most = max(TOKENS_TOGETHER // (count * block_tokens), 1)
        yield from (indexes[first : first + most] for first in range(0, len(indexes), most))


def _widened(entries: Tensor) -> Tensor:
    """An MI200 would drop float16's smallest softmax weights."""
    return entries.float() if torch.version.hip and entries.dtype == torch.float16 else entries


def _attend_together(
    queries: Tensor, cache: KvCache, batch: Batch, at: Tensor, longest: int, scale: float
) -> Tensor:
    _, kv_heads, _, block_tokens, dim = cache.shape
    wanted, last = torch.arange(longest, device=queries.device), batch.positions[at, None]
    # A shorter sequence repeats its last token: the rest of a block may hold NaN.
    places = wanted.minimum(last)
    blocks = batch.block_tables[at].gather(1, places // block_tokens)
    slots = blocks * block_tokens + places % block_tokens
    entries = _widened(gather(cache, slots.flatten(), queries.dtype, by_slot=True))
    keys, values = entries.unflatten(2, slots.shape).transpose(1, 2)
    rows = queries.view(len(at), kv_heads, -1, dim).to(keys)
    visible = (wanted <= last)[:, None, None]
    mixed = functional.scaled_dot_product_attention(rows, keys, values, visible, scale=scale)
    return mixed.flatten(1, 2).to(queries)


def _attend_alone(queries: Tensor, entries: Tensor, out: Tensor, scale: float, window: int) -> None:
    _, kv_heads, length, dim = entries.shape
    # The heads that share a key act as more rows of one matmul.
    grouped = queries.view(len(queries), kv_heads, -1, dim).transpose(0, 1).to(entries)
    queries_per_kv, cached = grouped.shape[2], length - len(queries)
    for start in range(cached, length, QUERIES_TOGETHER):
        end = min(start + QUERIES_TOGETHER, length)
        first_seen, visible = max(start + 1 - window, 0), None
        if end - start > 1:
            positions = torch.arange(first_seen, end, device=entries.device)
            distance = (
                positions[start - end :].repeat_interleave(queries_per_kv)[:, None] - positions
            )
            visible = (distance >= 0) & (distance < window)
        rows, (keys, values) = (
            slice(start - cached, end - cached),
            entries[:, None, :, first_seen:end],
        )
        piece = grouped[None, :, rows].flatten(2, 3)
        mixed = functional.scaled_dot_product_attention(piece, keys, values, visible, scale=scale)
        out[rows] = mixed[0].unflatten(1, (-1, queries_per_kv)).transpose(0, 1).flatten(1, 2)
