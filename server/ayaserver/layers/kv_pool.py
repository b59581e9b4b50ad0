"""The KV cache of one device's layers. Only this file and `kernels/attention/` know its layout."""

import torch
from torch import Tensor

from ayaserver.formats.kv import KvCodes
from ayaserver.kernels.attention.cache import allocate, tensors_of
from ayaserver.kernels.batch import Batch, HeadNorm, upload
from ayaserver.kernels.suite import Kernels
from ayaserver.models.architecture import Architecture
from ayaserver.sizes import KV_BLOCK_TOKENS


class KvPool:
    """Its blocks are those that the scheduler hands out. Layers are named by their index."""

    def __init__(
        self,
        model: Architecture,
        layers: list[int],
        codes: KvCodes | None,
        dtype: torch.dtype,
        device: torch.device,
        kernels: Kernels,
    ) -> None:
        self.device, self._codes = device, codes
        self._model, self._layers, self._dtype, self._kernels = model, layers, dtype, kernels
        self.allocate(0)

    def allocate(self, blocks: int) -> None:
        """All layers share one allocation, so that one launch can move a token in them all."""
        model = self._model
        shape = len(self._layers), 2, model.kv_heads, blocks, KV_BLOCK_TOKENS, model.head_dim
        self._entries = allocate(shape, self._codes, self._dtype, self.device)
        self._by_layer = {layer: self._entries[index] for index, layer in enumerate(self._layers)}

    def store(
        self, layer: int, qkv: Tensor, rotations: Tensor, batch: Batch, norm: HeadNorm | None
    ) -> Tensor:
        """Rotate the queries and keys, keep the keys and values, and return the queries."""
        cache, interleaved = self._by_layer[layer], self._model.rope_interleaved
        return self._kernels.rope(qkv, rotations, interleaved, cache, batch, norm)

    def attend(self, layer: int, queries: Tensor, batch: Batch) -> Tensor:
        kernels, model = self._kernels, self._model
        attention = kernels.attention if batch.ancestors is None else kernels.tree_attention
        cache, window = self._by_layer[layer], model.windows[layer]
        return attention(queries, cache, batch, model.attention_scale, window)

    def copy_blocks(self, pairs: list[tuple[int, int]]) -> None:
        """Copy each pair's first block to its second."""
        sources, targets = upload(torch.tensor(pairs), self.device).T
        for cache in self._by_layer.values():  # all at once would need memory that is not planned
            for tensor in tensors_of(cache):
                tensor.index_copy_(2, targets, tensor.index_select(2, sources))

    def move_accepted(self, slot_mapping: Tensor, sequences: Tensor, accepted: Tensor) -> None:
        """Give the accepted nodes of each tree the slots of their positions."""
        arguments = [each.to(self.device) for each in (slot_mapping, sequences, accepted)]
        for tensor in tensors_of(self._entries):
            self._kernels.move(tensor, *arguments)

    def fill_with_noise(self, blocks: int) -> None:
        """Make up the first blocks' keys and values, as a context for a check."""
        generator = torch.Generator(self.device).manual_seed(0)
        for cache in self._by_layer.values():
            shape = cache[:, :, :blocks].shape
            noise = torch.randn(shape, generator=generator, dtype=self._dtype, device=self.device)
            cache[:, :, :blocks] = noise
