"""One layer's keys and values, in blocks that the scheduler hands out."""

import torch
from torch import Tensor

from ayaserver.kernels.batch import Batch, HeadNorm
from ayaserver.kernels.suite import Kernels
from ayaserver.models.architecture import Architecture
from ayaserver.sizes import KV_BLOCK_TOKENS


class KvCache:
    def __init__(
        self,
        model: Architecture,
        window: int | None,
        dtype: torch.dtype,
        rotations: Tensor,
        kernels: Kernels,
    ) -> None:
        self._model, self._window = model, window
        self._rotations, self._kernels = rotations, kernels
        self.entries = torch.empty(0, dtype=dtype, device=rotations.device)

    def shape(self, blocks: int) -> tuple[int, ...]:
        return 2, self._model.kv_heads, blocks, KV_BLOCK_TOKENS, self._model.head_dim

    def fill_with_noise(self, blocks: int) -> None:
        """Make up the first blocks' keys and values, as a context for a check."""
        generator = torch.Generator(self.entries.device).manual_seed(0)
        self.entries[:, :, :blocks].normal_(generator=generator)

    def store(self, qkv: Tensor, batch: Batch, norm: HeadNorm | None = None) -> Tensor:
        """Rotate the rows' queries and keys, keep their keys and values, and return the queries."""
        interleaved = self._model.rope_interleaved
        return self._kernels.rope(qkv, self._rotations, interleaved, self.entries, batch, norm)

    def attend(self, queries: Tensor, batch: Batch) -> Tensor:
        kernels, scale = self._kernels, self._model.attention_scale
        attention = kernels.attention if batch.ancestors is None else kernels.tree_attention
        return attention(queries, self.entries, batch, scale, self._window)
