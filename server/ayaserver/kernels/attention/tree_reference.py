"""Attention for trees of draft tokens, and the move of accepted ones, in plain torch."""

from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.kernels.attention.cache import KvCache, gather
from ayaserver.kernels.batch import Batch, members


def tree_attention(
    queries: Tensor, cache: KvCache, batch: Batch, scale: float, window: int | None
) -> Tensor:
    """A node sees its sequence's context, and itself and its ancestors: [tokens, heads * dim]."""
    assert batch.ancestors is not None
    _, kv_heads, _, block_tokens, dim = cache.shape
    grouped = queries.view(len(queries), kv_heads, -1, dim).transpose(0, 1)
    queries_per_kv, out = grouped.shape[2], torch.zeros_like(queries)
    lines, places = batch.ancestors.tolist(), batch.positions.tolist()
    for index, (start, end) in enumerate(
        pairwise(batch.query_starts.tolist()[: len(batch.block_tables) + 1])
    ):
        if end <= start:
            break
        root, length = places[start], places[start] + end - start
        entries = gather(
            cache, batch.block_tables[index, : -(-length // block_tokens)], queries.dtype
        ).flatten(2, 3)
        entries[:, :, root:length].nan_to_num_(0, 0, 0)  # a wrong draft may overflow
        first = max(root + 1 - (window or length), 0)
        mask = _mask(
            tuple(lines[start:end]), tuple(places[start:end]), first, window, queries_per_kv
        )
        keys, values = entries[:, None, :, first:length]
        rows = grouped[None, :, start:end].flatten(2, 3)
        mixed = functional.scaled_dot_product_attention(
            rows, keys, values, mask.to(rows), scale=scale
        )
        out[start:end] = mixed[0].unflatten(1, (-1, queries_per_kv)).transpose(0, 1).flatten(1, 2)
    return out.flatten(1)


@lru_cache(2)  # every layer asks for the same, with its window or without
def _mask(
    lines: tuple[int, ...],
    places: tuple[int, ...],
    first: int,
    window: int | None,
    queries_per_kv: int,
) -> Tensor:
    """What to add to the scores of a tree's nodes, for each head, from position `first` on."""
    visible = np.ones((len(lines), places[0] - first + len(lines)), bool)
    visible[:, -len(lines) :] = np.array(lines)[:, None] >> np.arange(len(lines)) & 1
    if window:
        visible &= np.array(places)[:, None] - np.r_[first : places[0], places] < window
    return torch.from_numpy(
        np.where(visible, np.float32(0), np.float32("-inf")).repeat(queries_per_kv, 0)
    )


def move(cache: Tensor, slots: Tensor, sequences: Tensor, accepted: Tensor) -> None:
    """`cache` is [layers, key and value, heads, blocks, tokens in a block, dim]."""
    entries = cache.flatten(3, 4)
    for row, line in zip(sequences[:, 1].tolist(), accepted.tolist(), strict=True):
        if line & line + 1:
            nodes = members(line)
            entries[:, :, :, slots[row : row + len(nodes)]] = entries[:, :, :, slots[row:][nodes]]
