"""A few 16-bit tokens times a transposed matrix: dense, or straight from its packed words.

Such a matmul only streams weights, so it needs many programs in flight. Where the matrix has too
few rows for that, its columns are split too. The last program to finish a tile adds the parts in
a fixed order, so results repeat exactly and no second kernel is needed.

A step of some hundred tokens is taken in tiles of tokens too. That is slower than a library's
matmul, but saves expanding a quantized matrix first.
"""

from dataclasses import dataclass
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.matmul.lift import lift
from ayaserver.kernels.matmul.unpack.instructions import after_matmuls
from ayaserver.kernels.matmul.unpack.strips import (
    constants,
    group_of,
    is_readable,
    load_strip,
    locate,
    piece_of,
    unpack_piece,
)
from ayaserver.kernels.packed import Matrix, PackedMatrix
from ayaserver.kernels.target import cdiv, target

MAX_SPLITS = tl.constexpr(8)
MAX_SPLIT_TILES = 4096


@triton.jit
def _multiply(
    block: tl.tensor, vectors: tl.tensor, total: tl.tensor, INPUTS_FIRST: tl.constexpr
) -> tl.tensor:
    """Each warp must have weights of its own, in registers, or they are unpacked more than once.

    That needs them on the left, but on AMD on the right when there are over 16 inputs.
    """
    return tl.dot(vectors, block.T, total) if INPUTS_FIRST else tl.dot(block, vectors.T, total)


@triton.jit
def _load_scales(places: tl.tensor) -> tl.tensor:
    """They come as integers: on AMD, Triton 3.6 would compute a 64-bit address for each float."""
    return tl.load(places).to(tl.float32, bitcast=True)


@triton.jit
def _scaled(block: tl.tensor, scales: tl.tensor) -> tl.tensor:
    """A scale may be too small for float16."""
    return (block * (scales.to(block.dtype) if block.dtype == tl.bfloat16 else scales)).to(
        block.dtype
    )


@triton.jit(do_not_specialize=["count", "gated"])
def _matmul(
    x: tl.tensor,
    input_scales: tl.tensor,
    weights: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    arrivals: tl.tensor,
    count: int,
    height: int,
    width: int,
    gated: int,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    STRIPS: tl.constexpr,
    STAGES: tl.constexpr,
    VENDOR: tl.constexpr,
    INPUTS_FIRST: tl.constexpr,
    UNROLLED: tl.constexpr,
    WAITS: tl.constexpr,
    PIECE: tl.constexpr,  # columns for one load and one matmul
    UNPACK: tl.constexpr = None,  # this and the rest describe a packed matrix
    BITS: tl.constexpr = 0,
    GROUP: tl.constexpr = 0,
    ZEROS: tl.constexpr = 0,
    BY_ROWS: tl.constexpr = 0,
    LANE_ROWS: tl.constexpr = 0,
    INTERLEAVED: tl.constexpr = 0,
    TOGETHER: tl.constexpr = 0,
) -> None:
    HALF: tl.constexpr = OUTPUTS // 2
    # Scaling the sums takes fewer instructions than scaling the weights, but twice the registers.
    SCALES_SUMS: tl.constexpr = GROUP != 0 and INPUTS <= 128
    # Programs that read the same weights start together, so that the card's cache serves them.
    split, token_tile, tile = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    splits = tl.num_programs(0)
    # A tile takes rows from both halves of the matrix, so a gate meets its own up projection.
    middle, local = tl.cdiv(height, 2), tl.arange(0, OUTPUTS)
    rows = tl.minimum(tile * HALF + local % HALF + local // HALF * middle, height - 1)
    first_input, inputs = token_tile * INPUTS, tl.arange(0, INPUTS)
    used = inputs[:, None] < count - first_input
    x += (first_input + inputs[:, None]) * width

    steps = tl.cdiv(width, 64 * STRIPS)
    if BITS:
        places, stride = locate(rows, height, width, BITS, BY_ROWS, LANE_ROWS, INTERLEAVED, PIECE)

    ACROSS: tl.constexpr = 0 if INPUTS_FIRST else 1  # the axis of the inputs
    total = tl.zeros((INPUTS, OUTPUTS) if INPUTS_FIRST else (OUTPUTS, INPUTS), tl.float32)
    for step in tl.range(split * steps // splits, (split + 1) * steps // splits, num_stages=STAGES):
        if BITS:
            sums = tl.zeros_like(total)
            for offset in tl.static_range(0, 64 * STRIPS, PIECE):
                first = step * 64 * STRIPS + offset
                vectors = tl.load(x + first + tl.arange(0, PIECE), used & (first < width), 0.0)
                if offset % 64 == 0:
                    strip = tl.minimum(step * STRIPS + offset // 64, width // 64 - 1)
                    pieces = load_strip(weights + (strip * stride + places), GROUP, LANE_ROWS)
                if offset % (GROUP or 64) == 0:
                    at = scales + (group_of(strip, offset % 64 // PIECE, GROUP) * height + rows)
                words = pieces[offset % 64 // PIECE]
                if WAITS:
                    words = after_matmuls(words)
                block = unpack_piece(words, at, UNPACK, ZEROS, TOGETHER, vectors.dtype, VENDOR)
                if GROUP != 0 and not SCALES_SUMS:
                    block = _scaled(block, _load_scales(at)[:, None])
                if not SCALES_SUMS:
                    total = _multiply(block, vectors, total, INPUTS_FIRST)
                else:
                    sums = _multiply(block, vectors, sums, INPUTS_FIRST)
                    if (offset + PIECE) % min(GROUP, 64 * STRIPS) == 0:
                        total += sums * _load_scales(at).expand_dims(ACROSS)
                        sums = tl.zeros_like(total)
        else:
            columns = step * 64 * STRIPS + tl.arange(0, 64 * STRIPS)
            vectors = tl.load(x + columns, used & (columns < width), 0.0)
            block = tl.load(
                weights + rows[:, None].to(tl.int64) * width + columns, columns < width, 0.0
            )
            total = _multiply(block, vectors, total, INPUTS_FIRST)

    if BITS != 0 and GROUP == 0:
        total *= _load_scales(scales + rows).expand_dims(ACROSS)
    result = total if INPUTS_FIRST else total.T
    if input_scales is not None:
        result *= tl.load(input_scales + first_input + inputs[:, None], used, 0.0)
    if splits > 1:
        own, count = token_tile * tl.num_programs(2) + tile, tl.minimum(count, INPUTS)
        slots = parts + (own * splits * count + inputs[:, None]) * OUTPUTS + local
        tl.store(slots + split * count * OUTPUTS, result, used)
        tl.debug_barrier()  # one thread announces the stores of all
        if tl.atomic_add(arrivals + own, 1, sem="acq_rel") < splits - 1:
            return
        tl.store(arrivals + own, 0)
        result = tl.zeros_like(result)
        if UNROLLED:  # all loads at once, which takes more registers than AMD's loop can spare
            for part in tl.static_range(MAX_SPLITS):
                stored = used & (part < splits)
                result += tl.load(slots + part * count * OUTPUTS, stored, 0.0, cache_modifier=".cg")
        else:
            for part in range(splits):
                result += tl.load(slots + part * count * OUTPUTS, used, 0.0, cache_modifier=".cg")

    first, second = result.reshape(INPUTS, 2, HALF).permute(0, 2, 1).split()
    inputs, outputs = first_input + inputs, tile * HALF + tl.arange(0, HALF)
    if gated:
        gate_times_up = first * tl.sigmoid(first) * second
        tl.store(out + inputs[:, None] * middle + outputs, gate_times_up, used & (outputs < middle))
    else:
        results = out + inputs[:, None] * height + outputs
        tl.store(results, first, used & (outputs < middle))
        tl.store(results + middle, second, used & (outputs + middle < height))


@dataclass(frozen=True)
class MatmulConfig:
    """One way to run the kernel. All but `splits` are compiled in."""

    inputs: int  # tokens for one program
    outputs: int  # rows of the matrix for one program
    strips: int  # of 64 columns, for one iteration of the loop
    warps: int
    stages: int
    splits: int = 1
    portable: bool = False  # without instructions specific to the card

    def tiles(self, matrix: Matrix) -> int:
        return cdiv(matrix.shape[0], self.outputs)

    def suits(self, matrix: Matrix) -> bool:
        if isinstance(matrix, PackedMatrix) and not is_readable(matrix):
            return False
        if self.splits > MAX_SPLITS.value:
            return False
        return self.splits == 1 or self.tiles(matrix) <= MAX_SPLIT_TILES

    def __call__(self, x: Tensor, matrix: Matrix, gated: bool = False) -> Tensor:
        (height, width), tiles, device = matrix.shape, self.tiles(matrix), x.device
        card, input_scales = target(device), None
        if card.drops_denormals and x.dtype == torch.float16:
            x, input_scales = lift(x)
        out = x.new_empty(len(x), height // 2 if gated else height)
        # Without splits the parts go unused, but the kernel still takes a pointer.
        token_tiles = cdiv(len(x), self.inputs)
        floats = (
            min(len(x), self.inputs) * token_tiles * tiles * self.outputs * self.splits
            if self.splits > 1
            else 4
        )
        stream = torch.cuda.current_stream(device) if x.is_cuda else None
        _matmul[(self.splits, token_tiles, tiles)](
            x=x,
            input_scales=input_scales,
            out=out,
            parts=x.new_empty(floats, dtype=torch.float32),
            arrivals=_arrivals(device, stream),
            count=len(x),
            height=height,
            width=width,
            gated=int(gated),
            **_operands(matrix),
            INPUTS=self.inputs,
            OUTPUTS=self.outputs,
            STRIPS=self.strips,
            STAGES=self.stages,
            VENDOR="" if self.portable else card.vendor,
            INPUTS_FIRST=card.is_cdna and self.inputs > 16,
            UNROLLED=not card.is_cdna and self.inputs <= 128,
            WAITS=card.name == "sm_90" and self.strips == 1 and self.inputs > 128,
            PIECE=piece_of(matrix, self.strips),
            **card.matrix_options,
            num_warps=self.warps,
            num_stages=self.stages,
        )
        return out


def _operands(matrix: Matrix) -> dict[str, object]:
    if isinstance(matrix, PackedMatrix):
        scales = matrix.scales.view(torch.int32)
        return {"weights": matrix.words, "scales": scales, **constants(matrix)}
    return {"weights": matrix, "scales": matrix}


@cache
def _arrivals(device: torch.device, stream: torch.cuda.Stream | None) -> Tensor:
    """A counter for each tile, which the kernel leaves at zero. Streams must not share them."""
    return torch.zeros(MAX_SPLIT_TILES, dtype=torch.int32, device=device)
