"""The cases of the kernels that touch the KV cache."""

import torch
from torch import Tensor

from ayaserver.kernels.batch import Batch, HeadNorm
from ayaserver.kernels.cases import Cases, Kernel
from ayaserver.kernels.speculation.cases import LINE, tree_batch, tree_state
from ayaserver.kernels.speculation.trees import NODES
from ayaserver.sizes import KV_BLOCK_TOKENS


def rope(cases: Cases, kernel: Kernel) -> list[Tensor]:
    random, batch = cases.random(), _batch(cases)
    qkv = random(len(batch.slot_mapping), (cases.heads + 2 * cases.kv_heads) * cases.head_dim)
    rotations = random(max(batch.context_lengths), 2, cases.head_dim // 2).float()
    cache = _cache(cases, batch)
    used = cache[:, :, -batch.block_tables.numel() :].zero_()
    norm = None
    if cases.head_norm:
        gains = [random(heads, cases.head_dim) for heads in (cases.heads, cases.kv_heads)]
        of_queries, of_keys = (each if cases.head_norm == "own" else each[0] for each in gains)
        norm = HeadNorm(of_queries, of_keys, 0.1, cases.centered_norm)
    queries = kernel(qkv, rotations, cases.rope_interleaved, cache, batch, norm)
    return [queries, used.clone()]


def attention(cases: Cases, kernel: Kernel) -> list[Tensor]:
    batch = _batch(cases)
    cache = _cache(cases, batch)
    queries = cases.random(seed=1)(len(batch.slot_mapping), cases.heads, cases.head_dim)
    queries[0] *= 100  # its scores overflow unless their maximum is taken off
    scale = 2 * cases.head_dim**-0.5
    mixed = [kernel(queries, cache, batch, scale, window) for window in (None, 70)]

    # A sink: the first token takes nearly all the weight, and has nothing to add.
    keys, values = cache[:, :, -batch.block_tables.numel() :]
    keys[..., 0], queries = 0, (queries / 16).clamp(-0.25, 0.25)
    values.add_(1).mul_(256)
    queries[..., 0], firsts = 1, batch.block_tables[:, 0]
    cache[0, :, firsts, 0], cache[1, :, firsts, 0] = 0, 0
    cache[0, :, firsts, 0, 0] = 10.5 / scale
    return [*mixed, kernel(queries, cache, batch, scale, None)]


def tree_attention(cases: Cases, kernel: Kernel) -> list[Tensor]:
    batch = tree_batch(cases.device, cases.cache_blocks)
    cache = _cache(cases, batch)
    queries = cases.random(seed=1)(len(batch.slot_mapping), cases.heads, cases.head_dim)
    cache.flatten(2, 3)[1, :, batch.slot_mapping[2]] = torch.inf  # a wrong draft token's value
    scale, windows = 2 * cases.head_dim**-0.5, (None, 5)
    return [kernel(queries, cache, batch, scale, each) for each in windows]


def move(cases: Cases, kernel: Kernel) -> list[Tensor]:
    return move_in(cases.random()(2, 2, cases.kv_heads, 2, KV_BLOCK_TOKENS, cases.head_dim), kernel)


def move_in(cache: Tensor, kernel: Kernel) -> list[Tensor]:
    slots = (torch.arange(NODES + 9, device=cache.device).int() + 50) % (2 * KV_BLOCK_TOKENS)
    accepted = torch.tensor([sum(1 << node for node in LINE), 1, 0b110101], device=cache.device)
    kernel(cache, slots, tree_state(cache.device)[1], accepted)
    return [cache]


def _batch(cases: Cases) -> Batch:
    """Five decodes, a new prompt and a prompt's later chunk, in scattered blocks.

    The decodes put the context's end, or a window of 70's start, at a block's edge.
    """
    counts, lengths = [1, 1, 1, 1, 1, 37, 45], [1, 63, 64, 133, 199, 37, 150]
    order = torch.randperm(4 * len(counts), generator=torch.Generator().manual_seed(0))
    tables = order.view(len(counts), -1) + max(cases.cache_blocks - len(order), 0)
    spans = [torch.arange(end - count, end) for count, end in zip(counts, lengths, strict=True)]
    slots = [
        tables[n, span // KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + span % KV_BLOCK_TOKENS
        for n, span in enumerate(spans)
    ]
    tensors = torch.cat(spans), torch.cat(slots), torch.tensor([0, *counts]).cumsum(0), tables
    positions, places, starts, tables = (tensor.int() for tensor in tensors)
    return Batch(positions, places, starts, tables, counts, lengths).to(cases.device)


def _cache(cases: Cases, batch: Batch) -> Tensor:
    """What lies past a sequence's end is NaN, as a failed request may leave it."""
    used = cases.random()(
        2, cases.kv_heads, batch.block_tables.numel(), KV_BLOCK_TOKENS, cases.head_dim
    )
    blocks = max(cases.cache_blocks, used.shape[2])
    cache = used.new_empty(2, cases.kv_heads, blocks, KV_BLOCK_TOKENS, cases.head_dim)
    cache[:, :, -used.shape[2] :] = used
    for table, length in zip(batch.block_tables.tolist(), batch.context_lengths, strict=True):
        cache[:, :, table[length // KV_BLOCK_TOKENS], length % KV_BLOCK_TOKENS :] = torch.nan
    return cache
