"""The sizes and random numbers of the kernels' cases.

Each folder's `cases.py` has a small, awkward input for each of its kernels, as a function of the
kernel's name. It has a model's own widths, so it also compiles the very kernel that will serve.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ayaserver.formats import DENSE, PACKED
from ayaserver.formats.kv import KvCodes
from ayaserver.formats.packing import Packing
from ayaserver.kernels.packed import Matrix, PackedMatrix

Kernel = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Cases:
    """The defaults are Aya-expanse 8B's."""

    device: torch.device
    dtype: torch.dtype = torch.float16
    quantization: str = DENSE.name
    packing: Packing | None = None  # in place of the usual one of `quantization`
    hidden_size: int = 4096
    intermediate_size: int = 14336
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    vocab_size: int = 256000
    centered_norm: bool = True
    rope_interleaved: bool = True
    # Triton builds other kernels for AMD once a tensor passes 2 GiB. Only the last blocks are used.
    cache_blocks: int = 0
    kv_codes: KvCodes | None = None
    head_norm: str | None = None
    lora_rank: int = 16

    def matrix(self, rows: int, columns: int) -> Matrix:
        weights = self.random()(rows, columns)
        if not (packing := self.packing or _packing_of(self.quantization, columns)):
            return weights
        matrix = PackedMatrix.allocate(packing, rows, columns, self.device)
        noise, group = (weights.float() * 1000).int(), packing.group or columns
        scales = weights[:, ::group].float() / max(packing.values)
        zeros = noise[:, 1::group] % 17 if packing.has_zeros else None
        codes = (noise % len(packing.values)).byte()
        if packing.is_float8:
            codes[codes & 0x7F == 0x7F] = 0  # NaN
        matrix.write(0, codes, scales, zeros)
        return matrix

    def random(self, seed: int = 0) -> Callable[..., Tensor]:
        generator = torch.Generator(self.device).manual_seed(seed)
        return lambda *shape, dtype=self.dtype: torch.randn(
            shape, generator=generator, device=self.device
        ).to(dtype)


def _packing_of(quantization: str, columns: int) -> Packing | None:
    return PACKED[quantization].packing(columns) if quantization in PACKED else None
