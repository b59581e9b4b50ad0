"""Matmuls and dequantizing in plain torch."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.kernels.packed import PackedMatrix

# Work is done in pieces of this size, so that it stays within the memory planned for the kernels.
DEQUANTIZED_VALUES = 2**22

FEW_TOKENS = 32  # up to here, a CPU's float32 matmul is faster as a batch


def linear(x: Tensor, matrix: Tensor) -> Tensor:
    if x.is_cuda or x.dtype != torch.float32 or len(x) > FEW_TOKENS:
        return functional.linear(x, matrix)
    # On some CPUs, BLAS gives a few rows only one thread. A batch of matmuls gets them all.
    parts = math.gcd(len(matrix), 8 * torch.get_num_threads())
    matmuls = torch.bmm(matrix.view(parts, -1, matrix.shape[1]), x.T.expand(parts, -1, -1))
    return matmuls.view(-1, len(x)).T.contiguous()


def dequantize(matrix: PackedMatrix, dtype: torch.dtype) -> Tensor:
    height, width = matrix.shape
    out = torch.empty(height, width, dtype=dtype, device=matrix.device)
    step = max(DEQUANTIZED_VALUES // width, 1)
    for rows in (slice(start, start + step) for start in range(0, height, step)):
        out[rows] = matrix.read(rows)
    return out


def float8_matmul(x: Tensor, matrix: PackedMatrix, kind: torch.dtype | None = None) -> Tensor:
    """A matmul whose input is first rounded to FP8, with a scale for each row."""
    kind = kind or torch.float8_e4m3fn
    scales = x.float().abs().amax(1, keepdim=True).clamp(min=1e-30) / torch.finfo(kind).max
    rounded = (x.float() * (1 / scales)).to(kind).float() * scales
    step = max(DEQUANTIZED_VALUES // matrix.shape[1], 1)
    slabs = (matrix.read(slice(row, row + step)) for row in range(0, matrix.shape[0], step))
    return torch.cat([(rounded @ slab.T).to(x.dtype) for slab in slabs], 1)
