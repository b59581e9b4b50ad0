"""Expands a quantized matrix for torch's product, which is the fastest for many rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels import reference
from ayaserver.kernels.matrices import STRIP, QuantizedMatrix
from ayaserver.kernels.target import target
from ayaserver.kernels.unpack import unpack_strip

BLOCK = 64  # rows for one program


@triton.jit
def _dequantize(
    words: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    VENDOR: tl.constexpr,
) -> None:
    strip = tl.program_id(0)
    rows = tl.minimum(tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), height - 1)
    at = strip * height + rows
    values = unpack_strip(words, at, BITS, out.dtype.element_ty, VENDOR)
    scale = tl.load(scales + (rows if BITS == 8 else at))
    columns = strip * 64 + tl.arange(0, 64)
    tl.store(out + rows[:, None].to(tl.int64) * width + columns, values * scale[:, None])


def dequantize(matrix: QuantizedMatrix, dtype: torch.dtype, portable: bool = False) -> Tensor:
    (height, width), device = matrix.shape, matrix.device
    if width % STRIP:
        return reference.dequantize(matrix, dtype)
    out = torch.empty(height, width, dtype=dtype, device=device)
    _dequantize[(width // STRIP, triton.cdiv(height, BLOCK))](
        *(matrix.words, matrix.scales, out, height, width),
        *(matrix.bits, BLOCK, "" if portable else target(device).vendor),
    )
    return out
