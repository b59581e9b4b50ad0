"""SwiGLU: SiLU of a row's first half, times its second half."""

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.target import cdiv

BLOCK = 2048


@triton.jit
def _swiglu(
    gate_and_up: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    blocks = tl.cdiv(WIDTH, BLOCK)
    row = (tl.program_id(0) // blocks).to(tl.int64)
    columns = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    gate = tl.load(gate_and_up + row * 2 * WIDTH + columns, inside).to(tl.float32)
    up = tl.load(gate_and_up + (row * 2 + 1) * WIDTH + columns, inside).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gate * tl.sigmoid(gate) * up, inside)


def swiglu(gate_and_up: Tensor) -> Tensor:
    rows, width = len(gate_and_up), gate_and_up.shape[1] // 2
    out = gate_and_up.new_empty(rows, width)
    _swiglu[(rows * cdiv(width, BLOCK),)](gate_and_up, out, WIDTH=width, BLOCK=BLOCK)
    return out
