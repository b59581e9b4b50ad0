"""Expands a quantized matrix for torch's matmul, which is the fastest for many tokens."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.formats.packing import STRIP
from ayaserver.kernels.matmul import reference
from ayaserver.kernels.matmul.unpack.strips import (
    constants,
    group_of,
    is_readable,
    load_strip,
    locate,
    unpack_piece,
)
from ayaserver.kernels.packed import PackedMatrix
from ayaserver.kernels.target import cdiv, target

BLOCK = 64  # rows for one program


@triton.jit
def _dequantize(
    words: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    UNPACK: tl.constexpr,
    BITS: tl.constexpr,
    GROUP: tl.constexpr,
    ZEROS: tl.constexpr,
    BY_ROWS: tl.constexpr,
    LANE_ROWS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    TOGETHER: tl.constexpr,
    BLOCK: tl.constexpr,
    VENDOR: tl.constexpr,
) -> None:
    strip = tl.program_id(0)
    rows = tl.minimum(tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), height - 1)
    places, stride = locate(rows, height, width, BITS, BY_ROWS, LANE_ROWS, INTERLEAVED)
    pieces = load_strip(words + strip * stride + places, GROUP, LANE_ROWS)
    PIECE: tl.constexpr = 64 // len(pieces)
    for piece in tl.static_range(len(pieces)):
        first = strip * 64 + piece * PIECE
        at = scales + group_of(strip, piece, GROUP) * height + rows
        values = unpack_piece(
            pieces[piece], at, UNPACK, ZEROS, TOGETHER, out.dtype.element_ty, VENDOR
        )
        weights = values * tl.load(at)[:, None]
        tl.store(out + rows[:, None].to(tl.int64) * width + first + tl.arange(0, PIECE), weights)


def dequantize(matrix: PackedMatrix, dtype: torch.dtype, portable: bool = False) -> Tensor:
    (height, width), device = matrix.shape, matrix.device
    if not is_readable(matrix):
        return reference.dequantize(matrix, dtype)
    out = torch.empty(height, width, dtype=dtype, device=device)
    _dequantize[(width // STRIP, cdiv(height, BLOCK))](
        words=matrix.words,
        scales=matrix.scales,
        out=out,
        height=height,
        width=width,
        **constants(matrix),
        BLOCK=BLOCK,
        VENDOR="" if portable else target(device).vendor,
    )
    return out
