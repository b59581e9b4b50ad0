"""Paged causal attention.

A program takes one KV head, and as rows the query heads that share it, for some tokens of one
sequence. A prefill is divided among programs by its tokens. A decode has no tokens to divide, so
its context is divided instead, and a second kernel merges the parts.
"""

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention.cache import KvCache
from ayaserver.kernels.attention.configs import config_for
from ayaserver.kernels.attention.expand import expand, is_worth_expanding
from ayaserver.kernels.attention.parts import Parts
from ayaserver.kernels.attention.shared import attend_to_prefixes
from ayaserver.kernels.attention.softmax import begin, finish, head_of, mix, paged_arguments, read
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.streams import launch_both
from ayaserver.kernels.target import cdiv, target


@triton.jit(
    do_not_specialize=["first_sequence", "table_width", "head_blocks", "window", "row_parts"]
)
def _attend(
    queries: tl.tensor,
    cache: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    positions: tl.tensor,
    query_starts: tl.tensor,
    block_tables: tl.tensor,
    skipped: tl.tensor,
    first_sequence: int,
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
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    DECODES: tl.constexpr = log_sums is not None
    TOKENS: tl.constexpr = 1 if DECODES else ROWS // QUERIES_PER_KV
    kv_head, piece, pieces = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    sequence = first_sequence + tl.program_id(2)
    if DECODES:
        first_token, count = sequence, 1
    else:  # the last tokens have the most to read, so they start first
        first_token = tl.load(query_starts + sequence) + (pieces - 1 - piece) * TOKENS
        count = tl.minimum(tl.load(query_starts + sequence + 1) - first_token, TOKENS)
        if count <= 0:
            return
    first_position = tl.load(positions + first_token)
    length = first_position + count
    first_block = tl.maximum(first_position - window + 1, 0) // BLOCK_TOKENS
    end_block = tl.cdiv(length, BLOCK_TOKENS)
    if skipped is not None:
        first_block = tl.maximum(first_block, tl.load(skipped + first_token))
    if DECODES:
        share = tl.cdiv(end_block - first_block, pieces)
        first_block += piece * share
        end_block = tl.minimum(end_block, first_block + share)

    local, offsets = tl.arange(0, ROWS), tl.arange(0, BLOCK_TOKENS)
    tokens = local // QUERIES_PER_KV
    rows = ((first_token + tokens).to(tl.int64) * KV_HEADS + kv_head) * QUERIES_PER_KV
    rows += local % QUERIES_PER_KV
    query, state = begin(queries, rows, tokens < count, scale, DIM, CODES)
    head = head_of(cache, scales, kv_head, head_blocks, KV_HEADS, BLOCK_TOKENS, DIM)
    table = block_tables + sequence * table_width
    # Most of a prefill's blocks need no mask, and a loop without any is faster. On AMD a second
    # loop takes more registers, and spills on a Radeon.
    if not DECODES and VENDOR != "hip":
        unmasked_end = first_position // BLOCK_TOKENS if length <= window else first_block
        for block in tl.range(first_block, unmasked_end, num_stages=STAGES):
            slot = tl.load(table + block).to(tl.int64) * BLOCK_TOKENS
            scores, values = read(query, head, slot, offsets, offsets >= 0, DIM, CODES, VENDOR)
            state = mix(state, query, scores, values)
        first_block = unmasked_end
    for block in tl.range(first_block, end_block, num_stages=STAGES):
        slot, start = tl.load(table + block).to(tl.int64) * BLOCK_TOKENS, block * BLOCK_TOKENS
        scores, values = read(
            query, head, slot, offsets, offsets < length - start, DIM, CODES, VENDOR
        )
        if (start + BLOCK_TOKENS > first_position) | (start < length - window):
            distance = (first_position - start + tokens)[:, None] - offsets[None, :]
            scores = tl.where((distance >= 0) & (distance < window), scores, -float("inf"))
        state = mix(state, query, scores, values)
    if DECODES:
        rows = rows * row_parts + piece
    finish(state, out, log_sums, rows, tokens < count, DIM, CODES)


def attention(
    queries: Tensor, cache: KvCache, batch: Batch, scale: float, window: int | None
) -> Tensor:
    kv_heads, decodes, out = cache.shape[1], batch.decodes, torch.empty_like(queries)
    arguments = paged_arguments(queries, cache, batch, scale, window)
    if decodes:
        pieces = cdiv(2 * target(queries.device).processors, decodes * kv_heads)
        parts = Parts(queries, batch, decodes, pieces)
        shared = partial(attend_to_prefixes, queries, cache, arguments, parts)
        own = partial(
            _attend[(kv_heads, parts.pieces, decodes)],
            **arguments,
            **parts.arguments(),
            query_starts=batch.query_starts,
            skipped=parts.skipped,
            first_sequence=0,
            **config_for(queries, cache, decodes=True),
        )
        launch_both(shared, own, fork=batch.may_fork and parts.tasks is not None)
        parts.merge(out)
    if prefills := batch.query_lengths[decodes:]:
        if is_worth_expanding(cache, batch):
            cache, batch = expand(cache, batch, queries.dtype)
            arguments = paged_arguments(queries, cache, batch, scale, window)
        config = config_for(queries, cache, decodes=False)
        tokens = config["ROWS"] // (queries.shape[1] // kv_heads)
        _attend[(kv_heads, cdiv(max(prefills), tokens), len(prefills))](
            **arguments,
            out=out,
            log_sums=None,
            row_parts=0,
            query_starts=batch.query_starts,
            skipped=None,
            first_sequence=decodes,
            **config,
        )
    return out.flatten(1)
