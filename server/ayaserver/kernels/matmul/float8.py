"""Many tokens times an FP8 matrix, multiplied in FP8: about twice as fast as in 16 bits.

The matrix is read as it lies. Each token's input is rounded to FP8 with a scale of its own, and
its columns are put in the matrix's order.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.formats.packing import STRIP
from ayaserver.kernels.elementwise.swiglu import swiglu
from ayaserver.kernels.packed import PackedMatrix
from ayaserver.kernels.target import cdiv, next_power_of_2, target

DEPTH = tl.constexpr(128)  # columns for one iteration of the loop
LEAST_SCALE = tl.constexpr(1e-20)  # for a block of zeros, whose own may be 0
BAND = tl.constexpr(16)  # tiles of the input that stay in the cache while the weights pass


@triton.jit
def _round(
    x: tl.tensor,
    rounded: tl.tensor,
    scales: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    TOGETHER: tl.constexpr,
    LARGEST: tl.constexpr,
    CODE_WORTH: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * WIDTH + columns
    values = tl.load(x + at, columns < WIDTH, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values)), 1e-30) / LARGEST
    codes = (values * (1 / scale)).to(rounded.dtype.element_ty)
    runs = codes.reshape(BLOCK // 64, 16 // TOGETHER, 4, TOGETHER).permute(0, 2, 1, 3)
    tl.store(rounded + at, runs.reshape(BLOCK), columns < WIDTH)
    tl.store(scales + tl.program_id(0), scale / CODE_WORTH)


@triton.jit(do_not_specialize=["count"])
def _multiply(
    x: tl.tensor,
    input_scales: tl.tensor,
    weights: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    count: int,
    height: int,
    width: int,
    GROUP: tl.constexpr,
    GATED: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    band, place = (
        tl.program_id(0) // (BAND * tl.cdiv(height, OUTPUTS)),
        tl.program_id(0) % (BAND * tl.cdiv(height, OUTPUTS)),
    )
    in_band = tl.minimum(tl.cdiv(count, INPUTS) - band * BAND, BAND)
    first_input, tile = (band * BAND + place % in_band) * INPUTS, place // in_band
    inputs = first_input + tl.arange(0, INPUTS)
    outputs = tile * OUTPUTS + tl.arange(0, OUTPUTS)
    rows = tl.minimum(outputs, height - 1)
    if GATED:  # a gate lies beside its own up projection
        rows = rows // 2 + rows % 2 * (height // 2)

    used = tl.minimum(inputs, count - 1)
    x += first_input.to(tl.int64) * width  # a very long step has over 2**31 values
    x += (used - first_input)[:, None] * width + tl.arange(0, DEPTH)
    weights += rows[:, None] * width + tl.arange(0, DEPTH)
    # With the weights on the left, a lane needs only a few of a group's scales.
    total = tl.zeros((OUTPUTS, INPUTS) if GROUP else (INPUTS, OUTPUTS), tl.float32)
    if GROUP:
        unit = tl.full((OUTPUTS,), 1.0, tl.float32)
        # Triton loads scales ahead only if the loop itself asks for stages.
        for first in tl.range(0, width, DEPTH, num_stages=STAGES):
            vectors, block = tl.load(x + first), tl.load(weights + first)
            scale = tl.load(scales + first // GROUP * height + rows)
            if INPUTS * OUTPUTS < 128 * 128:
                total += tl.dot(block, vectors.T) * scale[:, None]
            else:  # with no registers for a second set of sums, they count in the present scale
                scale = tl.where(tl.abs(scale) < LEAST_SCALE, LEAST_SCALE, scale)
                total, unit = tl.dot(block, vectors.T, total * (unit / scale)[:, None]), scale
        total = total.T * unit
    else:
        for first in range(0, width, DEPTH):
            total = tl.dot(tl.load(x + first), tl.load(weights + first).T, total)
        total *= tl.load(scales + rows)
    total *= tl.load(input_scales + used)[:, None]

    if GATED:
        gate, up = total.reshape(INPUTS, OUTPUTS // 2, 2).split()
        total, height = gate * tl.sigmoid(gate) * up, height // 2
        outputs = tile * (OUTPUTS // 2) + tl.arange(0, OUTPUTS // 2)
    inside = (inputs < count)[:, None] & (outputs < height)
    tl.store(out + inputs[:, None].to(tl.int64) * height + outputs, total, inside)


@dataclass(frozen=True)
class Float8Config:
    """One way to run the kernel."""

    inputs: int
    outputs: int
    warps: int
    stages: int

    def __call__(self, x: Tensor, matrix: PackedMatrix, gated: bool = False) -> Tensor:
        (height, width), (rounded, input_scales) = matrix.shape, _rounded(x, matrix)
        out = x.new_empty(len(x), height // 2 if gated else height)
        _multiply[(cdiv(len(x), self.inputs) * cdiv(height, self.outputs),)](
            x=rounded,
            input_scales=input_scales,
            weights=matrix.words.view(rounded.dtype),
            scales=matrix.scales,
            out=out,
            count=len(x),
            height=height,
            width=width,
            GROUP=matrix.packing.group or 0,
            GATED=gated,
            INPUTS=self.inputs,
            OUTPUTS=self.outputs,
            STAGES=self.stages,
            num_warps=self.warps,
            num_stages=self.stages,
        )
        return out


@dataclass(frozen=True)
class LibraryMatmul:
    """torch's own matmul in FP8, which takes only a scale for each row."""

    def __call__(self, x: Tensor, matrix: PackedMatrix, gated: bool = False) -> Tensor:
        rounded, input_scales = _rounded(x, matrix)
        weights = matrix.words.view(rounded.dtype).view(matrix.shape)
        result = torch._scaled_mm(
            rounded, weights.T, input_scales, matrix.scales, out_dtype=x.dtype, use_fast_accum=True
        )
        return swiglu(result) if gated else result


def float8_ways(matrix: PackedMatrix, dtype: torch.dtype) -> list[Float8Config | LibraryMatmul]:
    """None, if the card or the matrix's shape needs 16-bit activations."""
    card, group = target(matrix.device), matrix.packing.group
    if not card.float8 or matrix.shape[1] % DEPTH.value or (group or 0) % DEPTH.value:
        return []
    # The first is for long steps. The others have more programs, for short ones.
    if not card.is_roomy:
        sizes = [(128, 128, 8, 2), (64, 32, 2, 2)]
    elif group:  # two programs share a processor, so one scales its sums while the other multiplies
        sizes = [(128, 128, 4, 3), (128, 64, 4, 4), (64, 64, 4, 6)]
    else:
        sizes = [(128, 256, 8, 3), (64, 64, 4, 6), (64, 32, 4, 8)]
    # On ROCm, torch's own gives only bfloat16.
    has_library = not group and (card.vendor != "hip" or dtype == torch.bfloat16)
    return [*(Float8Config(*each) for each in sizes), *[LibraryMatmul()] * has_library]


def _rounded(x: Tensor, matrix: PackedMatrix) -> tuple[Tensor, Tensor]:
    """The inputs in FP8, and scales that also make up for what the card's codes are worth."""
    kind, (rows, width) = target(x.device).float8 or torch.float8_e4m3fn, x.shape
    rounded, scales = torch.empty_like(x, dtype=kind), x.new_empty(rows, 1, dtype=torch.float32)
    block = max(next_power_of_2(width), STRIP)
    _round[(rows,)](
        x,
        rounded,
        scales,
        WIDTH=width,
        BLOCK=block,
        TOGETHER=matrix.together,
        LARGEST=torch.finfo(kind).max,
        CODE_WORTH=0.5 if kind == torch.float8_e4m3fnuz else 1.0,
        num_warps=min(max(block // 1024, 1), 16),
    )
    return rounded, scales
