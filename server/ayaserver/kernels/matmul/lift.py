"""Scales each float16 row up by a power of two, as an MI200's matrix cores drop tiny values."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.target import next_power_of_2


@triton.jit
def _lift(
    x: tl.tensor, lifted: tl.tensor, scales: tl.tensor, width: int, BLOCK: tl.constexpr
) -> None:
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + columns, columns < width, 0.0).to(tl.float32)
    # Up to float16's top binade. By 2**10, its least denormal is a normal number already.
    exponent = tl.max(values.to(tl.int32, bitcast=True) >> 23 & 255) - 127
    shift = tl.minimum(tl.maximum(15 - exponent, 0), 10)
    factor = ((127 + shift) << 23).to(tl.float32, bitcast=True)
    tl.store(lifted + row * width + columns, values * factor, columns < width)
    tl.store(scales + row, ((127 - shift) << 23).to(tl.float32, bitcast=True))


def lift(x: Tensor) -> tuple[Tensor, Tensor]:
    """The lifted rows, and for each the exact scale that gives it back."""
    rows, width = x.shape
    lifted, scales = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
    block = next_power_of_2(width)
    _lift[(rows,)](x, lifted, scales, width, BLOCK=block, num_warps=min(max(block // 1024, 1), 16))
    return lifted, scales
