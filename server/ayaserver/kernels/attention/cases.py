"""The cases of the kernels that touch the KV cache."""

from dataclasses import replace

import torch
from torch import Tensor

from ayaserver.formats.kv import INT8
from ayaserver.kernels.attention import reference
from ayaserver.kernels.attention.cache import KvCache, allocate
from ayaserver.kernels.attention.prefixes import Prefix, pack_prefixes
from ayaserver.kernels.batch import Batch, HeadNorm
from ayaserver.kernels.cases import Cases, Kernel
from ayaserver.kernels.speculation.cases import LINE, tree_batch, tree_state
from ayaserver.kernels.speculation.trees import NODES
from ayaserver.sizes import KV_BLOCK_TOKENS


def rope(cases: Cases, kernel: Kernel) -> list[Tensor]:
    random, batch = cases.random(), _batch(cases)
    qkv = random(len(batch.slot_mapping), (cases.heads + 2 * cases.kv_heads) * cases.head_dim)
    rotations = random(max(batch.context_lengths), 2, cases.head_dim // 2).float()
    norm = None
    if cases.head_norm:
        gains = [random(heads, cases.head_dim) for heads in (cases.heads, cases.kv_heads)]
        of_queries, of_keys = (each if cases.head_norm == "own" else each[0] for each in gains)
        norm = HeadNorm(of_queries, of_keys, 0.1, cases.centered_norm)
    exact = _entries(cases, batch).zero_()
    cache, placed = _placed(cases, exact, batch)
    queries = kernel(qkv, rotations, cases.rope_interleaved, cache, placed, norm)
    stored = cache[:, :, -exact.shape[2] :].to(cases.dtype)
    if not cases.kv_codes:
        return [queries, stored.clone()]
    # A value halfway between two codes may take either, so each is held to half a step.
    reference.rope(qkv, rotations, cases.rope_interleaved, exact, batch, norm)
    sizes, largest = exact.float().abs(), exact.float().abs().amax(-1, keepdim=True)
    half_step = largest / 254 if cases.kv_codes == INT8 else sizes / 16 + largest / 2**17
    allowed = half_step + largest * max(2 * torch.finfo(cases.dtype).eps, 1e-5) + 1e-20
    return [queries, ((stored.float() - exact.float()).abs() <= allowed).all(-1).float()]


def attention(cases: Cases, kernel: Kernel) -> list[Tensor]:
    batch = _batch(cases)
    entries = _entries(cases, batch)
    queries = cases.random(seed=1)(len(batch.slot_mapping), cases.heads, cases.head_dim)
    queries[0] *= 100  # its scores overflow unless their maximum is taken off
    scale = 2 * cases.head_dim**-0.5
    # Once with the two longest decodes sharing two blocks, of which the window hides most.
    sharing = _sharing(batch, [3, 4], 2)
    mixed = [
        kernel(queries, *_placed(cases, entries, each), scale, window)
        for each, window in ((batch, 70), (sharing, 70), (sharing, None))
    ]

    # A sink: the first token takes nearly all the weight, and has nothing to add.
    # The last chunk is now long enough for an 8-bit cache to be expanded.
    batch = _batch(cases, last=90)
    queries = cases.random(seed=2)(len(batch.slot_mapping), cases.heads, cases.head_dim)
    keys, values = entries
    keys[..., 0], queries = 0, (queries / 16).clamp(-0.25, 0.25)
    values.add_(1).mul_(256)
    queries[..., 0], firsts = 1, batch.block_tables[:, 0]
    entries[:, :, firsts, 0] = 0
    entries[0, :, firsts, 0, 0] = 10.5 / scale
    return [*mixed, kernel(queries, *_placed(cases, entries, batch), scale, None)]


def tree_attention(cases: Cases, kernel: Kernel) -> list[Tensor]:
    batch = tree_batch(cases.device)
    entries = _entries(cases, batch)
    queries = cases.random(seed=1)(len(batch.slot_mapping), cases.heads, cases.head_dim)
    entries.flatten(2, 3)[1, :, batch.slot_mapping[2]] = torch.inf  # a wrong draft token's value
    scale = 2 * cases.head_dim**-0.5
    return [
        kernel(queries, *_placed(cases, entries, each), scale, window)
        for each, window in ((_sharing(batch, [1, 2, 3], 1), None), (batch, 5))
    ]


def move(cases: Cases, kernel: Kernel) -> list[Tensor]:
    shape = 2, 2, cases.kv_heads, 2, KV_BLOCK_TOKENS
    if not cases.kv_codes:
        return move_in(cases.random()(*shape, cases.head_dim), kernel)
    words = (cases.random()(*shape, cases.head_dim // 2) * 1000).short()
    return move_in(words, kernel) + move_in(cases.random()(*shape, 1, dtype=torch.float32), kernel)


def move_in(cache: Tensor, kernel: Kernel) -> list[Tensor]:
    slots = (torch.arange(NODES + 9, device=cache.device).int() + 50) % (2 * KV_BLOCK_TOKENS)
    accepted = torch.tensor([sum(1 << node for node in LINE), 1, 0b110101], device=cache.device)
    kernel(cache, slots, tree_state(cache.device)[1], accepted)
    return [cache]


def _batch(cases: Cases, last: int = 45) -> Batch:
    """Five decodes, a new prompt and a prompt's later chunk, in scattered blocks.

    The decodes put the context's end, or a window of 70's start, at a block's edge.
    """
    counts, lengths = [1, 1, 1, 1, 1, 37, last], [1, 63, 64, 133, 199, 37, 150]
    order = torch.randperm(4 * len(counts), generator=torch.Generator().manual_seed(0))
    tables = order.view(len(counts), -1)
    spans = [torch.arange(end - count, end) for count, end in zip(counts, lengths, strict=True)]
    slots = [
        tables[n, span // KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + span % KV_BLOCK_TOKENS
        for n, span in enumerate(spans)
    ]
    tensors = torch.cat(spans), torch.cat(slots), torch.tensor([0, *counts]).cumsum(0), tables
    positions, places, starts, tables = (tensor.int() for tensor in tensors)
    return Batch(positions, places, starts, tables, counts, lengths).to(cases.device)


def _sharing(batch: Batch, sequences: list[int], blocks: int) -> Batch:
    """The batch, with these sequences starting with the first one's blocks."""
    tables, starts = batch.block_tables.clone(), batch.query_starts.tolist()
    tables[sequences, :blocks] = tables[sequences[0], :blocks].clone()
    tokens = [token for each in sequences for token in range(*starts[each : each + 2])]
    count = batch.decodes if batch.ancestors is None else len(batch.positions)
    packed = pack_prefixes([Prefix(blocks, sequences[-1], tokens)], count)
    return replace(batch, block_tables=tables, shared_prefixes=torch.from_numpy(packed).to(tables))


def _entries(cases: Cases, batch: Batch) -> Tensor:
    """What lies past a sequence's end is NaN, as a failed request may leave it."""
    blocks = batch.block_tables.numel()
    entries = cases.random()(2, cases.kv_heads, blocks, KV_BLOCK_TOKENS, cases.head_dim)
    for table, length in zip(batch.block_tables.tolist(), batch.context_lengths, strict=True):
        entries[:, :, table[length // KV_BLOCK_TOKENS], length % KV_BLOCK_TOKENS :] = torch.nan
    return entries


def _placed(cases: Cases, entries: Tensor, batch: Batch) -> tuple[KvCache, Batch]:
    """A cache that ends with these blocks, and the batch that finds them there."""
    both, heads, used, *rest = entries.shape
    before = max(cases.cache_blocks - used, 0)
    cache = allocate((both, heads, before + used, *rest), cases.kv_codes, cases.dtype, cases.device)
    cache[:, :, before:] = entries
    slots, tables = batch.slot_mapping + before * KV_BLOCK_TOKENS, batch.block_tables + before
    return cache, replace(batch, slot_mapping=slots, block_tables=tables)
