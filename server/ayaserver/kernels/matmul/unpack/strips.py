"""How a kernel reads a `PackedMatrix`: a strip at a time, in pieces that each have one scale."""

from functools import cache
from importlib import import_module

import triton
import triton.language as tl

from ayaserver.formats.packing import STRIP
from ayaserver.kernels.packed import Matrix, PackedMatrix


def is_readable(matrix: PackedMatrix) -> bool:
    """Other matrices are left to torch."""
    return matrix.shape[1] % STRIP == 0 and (matrix.packing.group or STRIP) >= STRIP // 2


def piece_of(matrix: Matrix, strips: int) -> int:
    """How many columns to read at once, in a loop that takes `strips` at a time."""
    if not isinstance(matrix, PackedMatrix):
        return STRIP * strips
    packing, is_whole = matrix.packing, matrix.shape[1] % (STRIP * strips) == 0
    # Where a row's strips are neighbours, one alone would take only half of a cache line.
    if packing.is_float8 and not packing.group and matrix.lanes.rows == 1 and is_whole:
        return STRIP * max(strips // 2, 1)
    return min(packing.group or STRIP, STRIP)


def constants(matrix: PackedMatrix) -> dict[str, object]:
    """What a kernel has compiled in, to pass on to the functions here."""
    packing = matrix.packing
    return {
        "UNPACK": _unpacker(packing.code),
        "BITS": packing.bits,
        "GROUP": packing.group or 0,
        "ZEROS": packing.has_zeros,
        "BY_ROWS": packing.is_float8,
        "LANE_ROWS": matrix.lanes.rows,
        "INTERLEAVED": matrix.interleaved_rows,
        "TOGETHER": matrix.together,
    }


@cache
def _unpacker(code: str) -> triton.JITFunction:
    return import_module(f"{__package__}.{code}").unpack


@triton.jit
def locate(
    rows: tl.tensor,
    height: int,
    width: int,
    BITS: tl.constexpr,
    BY_ROWS: tl.constexpr,
    LANE_ROWS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    PIECE: tl.constexpr = 64,
) -> tuple[tl.tensor, int]:
    """Where the rows' words lie in the first strip, and how far on they lie in the next.

    Triton deals a load to the lanes in the order of its axes. Versions differ on the order of
    axes that are alike, so all the runs share one.
    """
    RUN: tl.constexpr = BITS // 2
    if BY_ROWS:
        starts, stride = rows * (width // 64) * 4, 4 * RUN
    else:
        starts = rows // INTERLEAVED * (4 * INTERLEAVED) + rows % INTERLEAVED
        stride = height * (4 * RUN)
    if LANE_ROWS == 1:
        places = starts[:, None] * RUN + tl.arange(0, 4 * RUN * max(PIECE // 64, 1))
    else:
        runs = starts.reshape(rows.shape[0] // LANE_ROWS, 1, LANE_ROWS)
        runs += tl.arange(0, 4)[None, :, None] * INTERLEAVED
        places = runs.reshape(4 * rows.shape[0])[:, None] * RUN + tl.arange(0, RUN)
    return places, stride


@triton.jit
def load_strip(
    places: tl.tensor, GROUP: tl.constexpr, LANE_ROWS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A strip's words [rows, words]: whole, or as two halves if those have a scale each."""
    words = tl.load(places)
    if LANE_ROWS > 1:
        ROWS: tl.constexpr = words.shape[0] // 4
        RUN: tl.constexpr = words.shape[1]
        words = words.reshape(ROWS // LANE_ROWS, 4, LANE_ROWS, RUN)
        words = words.permute(0, 2, 1, 3).reshape(ROWS, 4 * RUN)
    if GROUP == 32:
        WORDS: tl.constexpr = words.shape[1] // 2
        halves = words.reshape(words.shape[0], 4, 2, WORDS // 4).permute(0, 1, 3, 2)
        pieces = halves.reshape(words.shape[0], WORDS, 2).split()
    else:
        pieces = (words,)
    return pieces


@triton.jit
def group_of(strip: tl.tensor, PIECE: tl.constexpr, GROUP: tl.constexpr) -> tl.tensor:
    """Which of a row's scales a piece of a strip has."""
    if GROUP == 0:
        group = 0
    elif GROUP <= 64:
        group = strip * (64 // GROUP) + PIECE
    else:
        group = (strip.to(tl.uint32) // (GROUP // 64)).to(tl.int32)
    return group


@triton.jit
def unpack_piece(
    words: tl.tensor,
    scales: tl.tensor,
    UNPACK: tl.constexpr,
    ZEROS: tl.constexpr,
    TOGETHER: tl.constexpr,
    DTYPE: tl.constexpr,
    VENDOR: tl.constexpr,
) -> tl.tensor:
    """Unscaled weights [rows, columns]. `scales` points at the rows' scales."""
    if ZEROS:
        zeros = tl.load(scales).to(tl.int32, bitcast=True)[:, None]
        values = UNPACK(words, DTYPE, VENDOR, zeros)
    else:
        values = UNPACK(words, DTYPE, VENDOR)
    ROWS: tl.constexpr = words.shape[0]
    COLUMNS: tl.constexpr = values.numel // ROWS
    STRIPS: tl.constexpr = max(COLUMNS // 64, 1)
    runs = values.reshape(ROWS, STRIPS, 4, COLUMNS // STRIPS // 4 // TOGETHER, TOGETHER)
    return runs.permute(0, 1, 3, 2, 4).reshape(ROWS, COLUMNS)
