"""Attention for trees of draft tokens: a tree's nodes share one read of their context.

A node sees the context, and of the tree only itself and its ancestors. As in decoding, the
context is divided among programs. The last of them also takes the tree.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention.paged import (
    _merge,
    empty_mix,
    entries_of,
    mix,
    paged_arguments,
    read_block,
)
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.speculation.trees import NODES
from ayaserver.kernels.target import cdiv, target

MAX_PARTS = 16


@triton.jit(do_not_specialize=["tiles", "table_width", "head_blocks", "window"])
def _attend_tree(
    queries: tl.tensor,
    cache: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    positions: tl.tensor,
    slot_mapping: tl.tensor,
    ancestors: tl.tensor,
    query_starts: tl.tensor,
    block_tables: tl.tensor,
    tiles: int,
    table_width: int,
    head_blocks: int,
    window: int,
    scale: float,
    KV_HEADS: tl.constexpr,
    QUERIES_PER_KV: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    NODES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    PADDED_DIM: tl.constexpr = max(triton.next_power_of_2(DIM), 16)
    head, piece, pieces = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    sequence, tile = tl.program_id(2) // tiles, tl.program_id(2) % tiles
    first_row = tl.load(query_starts + sequence)
    count = tl.load(query_starts + sequence + 1) - first_row
    if tile * ROWS >= count * QUERIES_PER_KV:
        return
    root = tl.load(positions + first_row)
    first_block, end_block = (
        tl.maximum(root - window + 1, 0) // BLOCK_TOKENS,
        tl.cdiv(root, BLOCK_TOKENS),
    )
    share = tl.cdiv(end_block - first_block + 1, pieces)  # the tree counts as a block
    first_block += piece * share
    end_block = tl.minimum(end_block, first_block + share)

    rows, dims = tile * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED_DIM)[None, :]
    nodes, offsets = rows // QUERIES_PER_KV, tl.arange(0, BLOCK_TOKENS)
    vectors = ((first_row + nodes) * KV_HEADS + head) * QUERIES_PER_KV + rows % QUERIES_PER_KV
    inside = (nodes < count)[:, None] & (dims < DIM)
    query = tl.load(queries + vectors[:, None] * DIM + dims, inside, 0.0)
    first_seen = tl.load(positions + first_row + nodes, nodes < count, 0)[:, None] - window + 1
    keys, values = entries_of(cache, head, head_blocks, KV_HEADS, BLOCK_TOKENS * DIM)
    in_block = offsets[:, None] * DIM + dims

    best, total, mixed = empty_mix(ROWS, PADDED_DIM)
    for block in range(first_block, end_block):
        at = tl.load(block_tables + sequence * table_width + block).to(tl.int64) * (
            BLOCK_TOKENS * DIM
        )
        written = (offsets[:, None] < root - block * BLOCK_TOKENS) & (dims < DIM)
        scores, value = read_block(query, keys, values, at, in_block, written)
        if (block * BLOCK_TOKENS + BLOCK_TOKENS > root) | (
            block * BLOCK_TOKENS < root + count - window
        ):
            places = block * BLOCK_TOKENS + offsets[None, :]
            scores = tl.where((places < root) & (places >= first_seen), scores, -float("inf"))
        best, total, mixed = mix(scores, value, scale, best, total, mixed)

    if piece == pieces - 1:
        others = tl.arange(0, NODES)
        in_tree = (
            tl.load(slot_mapping + first_row + others, others < count, 0).to(tl.int64)[:, None]
            * DIM
        )
        stored = (others < count)[:, None] & (dims < DIM)
        tree_key = tl.load(keys + in_tree + dims, stored, 0.0)
        tree_value = tl.load(values + in_tree + dims, stored, 0.0)
        # A wrong draft may overflow, and even a weight of 0 would spread that to the right ones.
        tree_value = tl.where(tl.abs(tree_value) < float("inf"), tree_value, 0.0).to(query.dtype)
        lines = tl.load(ancestors + first_row + nodes, nodes < count, 0)[:, None]
        tree_places = tl.load(positions + first_row + others, others < count, 0)[None, :]
        visible = ((lines >> others[None, :]) & 1 != 0) & (tree_places >= first_seen)
        tree_scores = tl.dot(query, tree_key.T, input_precision="ieee")
        tree_scores = tl.where(visible, tree_scores, -float("inf"))
        best, total, mixed = mix(tree_scores, tree_value, scale, best, total, mixed)

    total = tl.maximum(total, 1e-30)  # a part may have had no blocks
    vectors = vectors * pieces + piece
    tl.store(log_sums + vectors, best + tl.log2(total), nodes < count)
    tl.store(parts + vectors[:, None] * DIM + dims, mixed / total[:, None], inside)


def tree_attention(
    queries: Tensor, cache: Tensor, batch: Batch, scale: float, window: int | None
) -> Tensor:
    """Rows past the last tree are padding, and their results are arbitrary."""
    _, kv_heads, _, _, dim = cache.shape
    (rows, heads, _), card, sequences = (
        queries.shape,
        target(queries.device),
        len(batch.query_lengths),
    )
    queries_per_kv, is_small = heads // kv_heads, dim * queries.itemsize <= 256
    tile = 64 if is_small and not card.is_radeon else 32
    tiles = cdiv(max(batch.query_lengths) * queries_per_kv, tile)
    pieces = min(cdiv(4 * card.processors, sequences * kv_heads), MAX_PARTS)
    parts = queries.new_empty(rows * heads, pieces, dim, dtype=torch.float32)
    log_sums, out = parts.new_empty(rows * heads, pieces), torch.empty_like(queries)
    _attend_tree[(kv_heads, pieces, sequences * tiles)](
        **paged_arguments(queries, cache, batch, scale, window),
        parts=parts,
        log_sums=log_sums,
        slot_mapping=batch.slot_mapping,
        ancestors=batch.ancestors,
        tiles=tiles,
        NODES=NODES,
        ROWS=tile,
        num_warps=8 if card.is_radeon else 4,
        num_stages=3 if card.is_roomy and is_small else 1,
        **card.matrix_options,
    )
    _merge[(rows * heads,)](
        parts, log_sums, out, count=pieces, DIM=dim, MAX_PARTS=MAX_PARTS, num_warps=1
    )
    return out.flatten(1)
