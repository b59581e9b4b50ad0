"""Paged causal attention.

A program takes one KV head, and as rows the query heads that share it, for some tokens of one
sequence. A prompt is divided among programs by its tokens. A decode has no tokens to divide,
so its context is divided instead, and a second kernel merges the parts.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.batch import Batch
from ayaserver.kernels.target import Target, cdiv, next_power_of_2, target

MAX_PARTS = 32
NO_WINDOW = 2**30
# Softmax weights go up to 2**LIFT, not to 1: an MI200 drops float16 values under 2**-14, and a long
# context's many small weights add up.
LIFT = tl.constexpr(15)


@triton.jit
def entries_of(
    cache: tl.tensor, head: tl.tensor, blocks: int, KV_HEADS: tl.constexpr, SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Where a head's keys start, and its values. A block has SIZE elements."""
    keys = cache + head.to(tl.int64) * blocks * SIZE
    return keys, cache + (KV_HEADS + head).to(tl.int64) * blocks * SIZE


@triton.jit
def read_block(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    at: tl.tensor,
    in_block: tl.tensor,
    written: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Its scores and values. What is not `written` was left by its last user, and may be NaN."""
    key = tl.load(keys + at + in_block, written, 0.0)
    value = tl.load(values + at + in_block, written, 0.0)
    return tl.dot(query, key.T, input_precision="ieee"), value


@triton.jit
def empty_mix(
    ROWS: tl.constexpr, PADDED_DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A running softmax: each row's largest score, the sum of its weights, and its mixed values."""
    best = tl.full((ROWS,), -1e30, tl.float32)
    return best, tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, PADDED_DIM), tl.float32)


@triton.jit
def mix(
    scores: tl.tensor,
    value: tl.tensor,
    scale: float,
    best: tl.tensor,
    total: tl.tensor,
    mixed: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    new_best = tl.maximum(best, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - (new_best - LIFT)[:, None])
    decay = tl.exp2(best - new_best)
    total = total * decay + tl.sum(weights, 1)
    mixed *= decay[:, None]
    return new_best, total, tl.dot(weights.to(value.dtype), value, mixed, input_precision="ieee")


@triton.jit(do_not_specialize=["first_sequence", "table_width", "head_blocks", "window"])
def _attend(
    queries: tl.tensor,
    cache: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    positions: tl.tensor,
    query_starts: tl.tensor,
    block_tables: tl.tensor,
    first_sequence: int,
    table_width: int,
    head_blocks: int,
    window: int,
    scale: float,
    KV_HEADS: tl.constexpr,
    QUERIES_PER_KV: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    ROWS: tl.constexpr,
    IN_PARTS: tl.constexpr,
) -> None:
    PADDED_DIM: tl.constexpr = max(triton.next_power_of_2(DIM), 16)
    TOKENS: tl.constexpr = 1 if IN_PARTS else ROWS // QUERIES_PER_KV
    head, piece, pieces = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    sequence = first_sequence + tl.program_id(2)
    if IN_PARTS:
        first_row, count = sequence, 1
    else:  # the last tokens have the most to read, so they start first
        first_row = tl.load(query_starts + sequence) + (pieces - 1 - piece) * TOKENS
        count = tl.minimum(tl.load(query_starts + sequence + 1) - first_row, TOKENS)
        if count <= 0:
            return
    first_position = tl.load(positions + first_row)
    length = first_position + count
    first_block, end_block = (
        tl.maximum(first_position - window + 1, 0) // BLOCK_TOKENS,
        tl.cdiv(length, BLOCK_TOKENS),
    )
    if IN_PARTS:
        share = tl.cdiv(end_block - first_block, pieces)
        first_block += piece * share
        end_block = tl.minimum(end_block, first_block + share)

    rows, dims, offsets = (
        tl.arange(0, ROWS),
        tl.arange(0, PADDED_DIM)[None, :],
        tl.arange(0, BLOCK_TOKENS),
    )
    tokens = rows // QUERIES_PER_KV
    vectors = (
        (first_row + tokens).to(tl.int64) * KV_HEADS + head
    ) * QUERIES_PER_KV + rows % QUERIES_PER_KV
    inside = (tokens < count)[:, None] & (dims < DIM)
    query = tl.load(queries + vectors[:, None] * DIM + dims, inside, 0.0)
    keys, values = entries_of(cache, head, head_blocks, KV_HEADS, BLOCK_TOKENS * DIM)
    in_block = offsets[:, None] * DIM + dims

    best, total, mixed = empty_mix(ROWS, PADDED_DIM)
    for block in range(first_block, end_block):
        at = tl.load(block_tables + sequence * table_width + block).to(tl.int64) * (
            BLOCK_TOKENS * DIM
        )
        written = (offsets[:, None] < length - block * BLOCK_TOKENS) & (dims < DIM)
        scores, value = read_block(query, keys, values, at, in_block, written)
        if (block * BLOCK_TOKENS + BLOCK_TOKENS > first_position) | (
            block * BLOCK_TOKENS < length - window
        ):
            distance = (first_position - block * BLOCK_TOKENS + tokens)[:, None] - offsets[None, :]
            scores = tl.where((distance >= 0) & (distance < window), scores, -float("inf"))
        best, total, mixed = mix(scores, value, scale, best, total, mixed)

    total = tl.maximum(total, 1e-30)  # a part may have had no blocks
    if IN_PARTS:
        vectors = vectors * pieces + piece
        tl.store(log_sums + vectors, best + tl.log2(total), tokens < count)
    tl.store(out + vectors[:, None] * DIM + dims, mixed / total[:, None], inside)


@triton.jit(do_not_specialize=["count"])
def _merge(
    parts: tl.tensor,
    log_sums: tl.tensor,
    out: tl.tensor,
    count: int,
    DIM: tl.constexpr,
    MAX_PARTS: tl.constexpr,
) -> None:
    PADDED_DIM: tl.constexpr = triton.next_power_of_2(DIM)
    vector, pieces, dims = tl.program_id(0), tl.arange(0, MAX_PARTS), tl.arange(0, PADDED_DIM)
    at, used = vector * count + pieces, pieces < count
    sums = tl.load(log_sums + at, used, -float("inf"))
    mixed = tl.load(parts + at[:, None] * DIM + dims, used[:, None] & (dims < DIM), 0.0)
    weights = tl.exp2(sums - tl.max(sums))
    tl.store(
        out + vector * DIM + dims, tl.sum(mixed * weights[:, None], 0) / tl.sum(weights), dims < DIM
    )


def attention(
    queries: Tensor, cache: Tensor, batch: Batch, scale: float, window: int | None
) -> Tensor:
    _, kv_heads, _, _, dim = cache.shape
    heads, card, decodes = queries.shape[1], target(queries.device), batch.decodes
    queries_per_kv = heads // kv_heads
    out = torch.empty_like(queries)

    def launch(first: int, count: int, pieces: int, out: Tensor, log_sums: Tensor | None) -> None:
        _attend[(kv_heads, pieces, count)](
            **paged_arguments(queries, cache, batch, scale, window),
            out=out,
            log_sums=log_sums,
            first_sequence=first,
            IN_PARTS=log_sums is not None,
            **_settings(card, queries_per_kv, dim * queries.itemsize, log_sums is not None),
        )

    if decodes:
        pieces = min(cdiv(2 * card.processors, decodes * kv_heads), MAX_PARTS)
        parts = queries.new_empty(decodes * heads, pieces, dim, dtype=torch.float32)
        log_sums = parts.new_empty(decodes * heads, pieces)
        launch(0, decodes, pieces, parts, log_sums)
        _merge[(decodes * heads,)](parts, log_sums, out, count=pieces, DIM=dim, MAX_PARTS=MAX_PARTS)
    if prompts := batch.query_lengths[decodes:]:
        tokens = (
            _settings(card, queries_per_kv, dim * queries.itemsize, False)["ROWS"] // queries_per_kv
        )
        launch(decodes, len(prompts), cdiv(max(prompts), tokens), out, None)
    return out.flatten(1)


def paged_arguments(
    queries: Tensor, cache: Tensor, batch: Batch, scale: float, window: int | None
) -> dict[str, Tensor | float]:
    """What the kernel for trees takes too."""
    _, kv_heads, blocks, block_tokens, dim = cache.shape
    return {
        "queries": queries,
        "cache": cache,
        "positions": batch.positions,
        "query_starts": batch.query_starts,
        "block_tables": batch.block_tables,
        "table_width": batch.block_tables.shape[1],
        "head_blocks": blocks,
        "window": window or NO_WINDOW,
        "scale": scale / math.log(2),
        "KV_HEADS": kv_heads,
        "QUERIES_PER_KV": queries.shape[1] // kv_heads,
        "DIM": dim,
        "BLOCK_TOKENS": block_tokens,
    }


def _settings(card: Target, queries_per_kv: int, head_bytes: int, in_parts: bool) -> dict[str, int]:
    is_small = head_bytes <= 256
    rows, warps, stages = 16 if in_parts else 64 if is_small else 32, 4, 1
    options = card.matrix_options
    if card.is_roomy and is_small:
        stages = 3 if in_parts else 5
    elif card.is_cdna and is_small and in_parts:
        stages = 2  # the next block loads meanwhile
    elif card.is_cdna and is_small:  # the larger MFMA reads a third as much from LDS for each row
        rows, options = 128, options | {"matrix_instr_nonkdim": 32}
    elif card.is_radeon and not in_parts:
        rows, warps = 32, 8
    rows = max(rows, next_power_of_2(queries_per_kv))
    return {"ROWS": rows, "num_warps": warps, "num_stages": stages, **options}
