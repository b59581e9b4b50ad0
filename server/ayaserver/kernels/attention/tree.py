"""Attention for trees of draft tokens: a tree's nodes share one read of their context.

A node sees the context, and of the tree only itself and its ancestors. As in decoding, the context
is divided among programs. The last of them also takes the tree.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention.cache import KvCache
from ayaserver.kernels.attention.configs import in_stages
from ayaserver.kernels.attention.parts import Parts
from ayaserver.kernels.attention.shared import attend_to_prefixes
from ayaserver.kernels.attention.softmax import (
    begin,
    finish,
    head_of,
    mix,
    paged_arguments,
    read,
    without_overflows,
)
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.speculation.trees import NODES
from ayaserver.kernels.target import cdiv, target

MAX_TREE_PIECES = 16


@triton.jit(do_not_specialize=["tiles", "table_width", "head_blocks", "window", "row_parts"])
def _attend_tree(
    queries: tl.tensor,
    cache: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    positions: tl.tensor,
    slot_mapping: tl.tensor,
    ancestors: tl.tensor,
    query_starts: tl.tensor,
    block_tables: tl.tensor,
    skipped: tl.tensor,
    tiles: int,
    table_width: int,
    head_blocks: int,
    window: int,
    row_parts: int,
    scale: float,
    KV_HEADS: tl.constexpr,
    QUERIES_PER_KV: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    CODES: tl.constexpr,
    VENDOR: tl.constexpr,
    NODES: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    kv_head, piece, pieces = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    sequence, tile = tl.program_id(2) // tiles, tl.program_id(2) % tiles
    first_token = tl.load(query_starts + sequence)
    count = tl.load(query_starts + sequence + 1) - first_token
    if tile * ROWS >= count * QUERIES_PER_KV:
        return
    root = tl.load(positions + first_token)
    first_block = tl.maximum(root - window + 1, 0) // BLOCK_TOKENS
    end_block = tl.cdiv(root, BLOCK_TOKENS)
    if skipped is not None:
        first_block = tl.maximum(first_block, tl.load(skipped + first_token))
    share = tl.cdiv(end_block - first_block + 1, pieces)  # the tree counts as a block
    first_block += piece * share
    end_block = tl.minimum(end_block, first_block + share)

    local, offsets = tile * ROWS + tl.arange(0, ROWS), tl.arange(0, BLOCK_TOKENS)
    nodes = local // QUERIES_PER_KV
    rows = ((first_token + nodes) * KV_HEADS + kv_head) * QUERIES_PER_KV + local % QUERIES_PER_KV
    query, state = begin(queries, rows, nodes < count, scale, DIM, CODES)
    first_seen = tl.load(positions + first_token + nodes, nodes < count, 0)[:, None] - window + 1
    head = head_of(cache, scales, kv_head, head_blocks, KV_HEADS, BLOCK_TOKENS, DIM)
    for block in tl.range(first_block, end_block, num_stages=STAGES):
        slot = tl.load(block_tables + sequence * table_width + block).to(tl.int64) * BLOCK_TOKENS
        start = block * BLOCK_TOKENS
        scores, values = read(
            query, head, slot, offsets, offsets < root - start, DIM, CODES, VENDOR
        )
        if (start + BLOCK_TOKENS > root) | (start < root + count - window):
            places = start + offsets[None, :]
            scores = tl.where((places < root) & (places >= first_seen), scores, -float("inf"))
        state = mix(state, query, scores, values)

    if piece == pieces - 1:
        others = tl.arange(0, NODES)
        slots = tl.load(slot_mapping + first_token + others, others < count, 0).to(tl.int64)
        tree_scores, tree_values = read(query, head, 0, slots, others < count, DIM, CODES, VENDOR)
        lines = tl.load(ancestors + first_token + nodes, nodes < count, 0)[:, None]
        tree_places = tl.load(positions + first_token + others, others < count, 0)[None, :]
        visible = ((lines >> others[None, :]) & 1 != 0) & (tree_places >= first_seen)
        tree_scores = tl.where(visible, tree_scores, -float("inf"))
        # A wrong draft may overflow, and even a weight of 0 would spread that to the right ones.
        state = mix(state, query, tree_scores, without_overflows(tree_values))
    finish(state, out, log_sums, rows * row_parts + piece, nodes < count, DIM, CODES)


def tree_attention(
    queries: Tensor, cache: KvCache, batch: Batch, scale: float, window: int | None
) -> Tensor:
    """Tokens past the last tree are padding, and their results are arbitrary."""
    (tokens, heads, dim), card, kv_heads = queries.shape, target(queries.device), cache.shape[1]
    sequences, is_small = len(batch.query_lengths), dim * queries.itemsize <= 256
    rows, stages = (
        64 if is_small and not card.is_radeon else 32,
        3 if card.is_roomy and is_small else 1,
    )
    tiles = cdiv(max(batch.query_lengths) * heads // kv_heads, rows)
    pieces = min(cdiv(4 * card.processors, sequences * kv_heads), MAX_TREE_PIECES)
    parts, out = Parts(queries, batch, tokens, pieces), torch.empty_like(queries)
    arguments = paged_arguments(queries, cache, batch, scale, window)
    attend_to_prefixes(queries, cache, arguments, parts)
    _attend_tree[(kv_heads, parts.pieces, sequences * tiles)](
        **arguments,
        **parts.arguments(),
        slot_mapping=batch.slot_mapping,
        ancestors=batch.ancestors,
        query_starts=batch.query_starts,
        skipped=parts.skipped,
        tiles=tiles,
        NODES=NODES,
        ROWS=rows,
        num_warps=8 if card.is_radeon else 4,
        **in_stages(stages, cache),
        **card.matrix_options,
    )
    parts.merge(out)
    return out.flatten(1)
