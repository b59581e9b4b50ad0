"""Expands the 8-bit blocks that some prefills read.

Each block is read by many programs, which would each unpack it, and pass it through shared memory
once more. On an H200 that takes a prefill's attention twice as long.
"""

from dataclasses import replace
from typing import TypeGuard

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention.cache import CodedCache, KvCache, cache_arguments
from ayaserver.kernels.attention.codes import split, worth
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.target import target
from ayaserver.sizes import blocks_for, expanded_blocks

LEAST_READERS = 48  # tokens that read a block, on average; for fewer, expanding costs more


@triton.jit(do_not_specialize=["first_sequence", "table_width", "head_blocks"])
def _expand_blocks(
    cache: tl.tensor,
    scales: tl.tensor,
    block_tables: tl.tensor,
    out: tl.tensor,
    first_sequence: int,
    table_width: int,
    head_blocks: int,
    KV_HEADS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    DIM: tl.constexpr,
    CODES: tl.constexpr,
    VENDOR: tl.constexpr,
) -> None:
    block, sequence, head = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    source = tl.load(block_tables + (first_sequence + sequence) * table_width + block)
    offsets, dims = (
        tl.arange(0, BLOCK_TOKENS)[:, None],
        tl.arange(0, triton.next_power_of_2(DIM) // 2),
    )
    slot, inside = (head * head_blocks + source) * BLOCK_TOKENS, dims[None, :] < DIM // 2
    words = tl.load(cache + slot * (DIM // 2) + (offsets * (DIM // 2) + dims), inside)
    factors = tl.load(scales + slot + offsets).to(tl.float32, bitcast=True) * worth(CODES)
    first, second = split(words, tl.float32, CODES, VENDOR)
    out += (
        ((head * tl.num_programs(1) + sequence) * tl.num_programs(0) + block) * BLOCK_TOKENS * DIM
    )
    tl.store(out + (offsets * DIM + dims), first * factors, inside)
    tl.store(out + DIM // 2 + (offsets * DIM + dims), second * factors, inside)


def is_worth_expanding(cache: KvCache, batch: Batch) -> TypeGuard[CodedCache]:
    if not isinstance(cache, CodedCache):
        return False
    contexts, counts = batch.context_lengths[batch.decodes :], batch.query_lengths[batch.decodes :]
    reads = sum(context * count for context, count in zip(contexts, counts, strict=True))
    fits = blocks_for(max(contexts)) * len(contexts) <= expanded_blocks(batch.block_tables.shape[1])
    return fits and reads >= LEAST_READERS * max(contexts) * len(contexts)


def expand(cache: CodedCache, batch: Batch, dtype: torch.dtype) -> tuple[Tensor, Batch]:
    """A cache with equally many blocks for each prefill in turn, and the batch that reads it."""
    decodes, device = batch.decodes, cache.words.device
    prefills, blocks = (
        len(batch.query_lengths) - decodes,
        blocks_for(max(batch.context_lengths[decodes:])),
    )
    _, kv_heads, _, block_tokens, dim = cache.shape
    out = torch.empty(2, kv_heads, prefills * blocks, block_tokens, dim, dtype=dtype, device=device)
    _expand_blocks[(blocks, prefills, 2 * kv_heads)](
        **cache_arguments(cache),
        block_tables=batch.block_tables,
        out=out,
        first_sequence=decodes,
        table_width=batch.block_tables.shape[1],
        VENDOR=target(device).vendor,
    )
    tables = torch.arange(-decodes * blocks, prefills * blocks, dtype=torch.int32, device=device)
    return out, replace(batch, block_tables=tables.view(-1, blocks))
