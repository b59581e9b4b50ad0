"""NF4 codes to their values."""

import torch
import triton
import triton.language as tl

from ayaserver.formats.nf4 import NF4_VALUES
from ayaserver.kernels.matmul.unpack.instructions import and_or, halves, permute


def _byte_tables(dtype: torch.dtype) -> tl.constexpr:
    """NF4's values as eight words: four of their low bytes, then four of their high bytes."""
    pairs = torch.tensor(NF4_VALUES, dtype=dtype).view(torch.uint8).view(16, 2)
    return tl.constexpr(tuple(pairs.T.flatten().view(torch.int32).tolist()))


FLOAT16_TABLES, BFLOAT16_TABLES = _byte_tables(torch.float16), _byte_tables(torch.bfloat16)
VALUES = tl.constexpr(NF4_VALUES)


@triton.jit
def _look_up(
    index: tl.tensor, side: tl.tensor, T: tl.constexpr, AT: tl.constexpr, VENDOR: tl.constexpr
) -> tl.tensor:
    """Four of a table's 16 bytes: `index` picks in both its halves, and `side` between them."""
    first = permute(T[AT], T[AT + 1], index, VENDOR)
    return permute(first, permute(T[AT + 2], T[AT + 3], index, VENDOR), side, VENDOR)


@triton.jit
def _by_permutes(words: tl.tensor, DTYPE: tl.constexpr, VENDOR: tl.constexpr) -> tl.tensor:
    """Looks values up in registers, which is several times faster than loading them."""
    TABLES: tl.constexpr = FLOAT16_TABLES if DTYPE == tl.float16 else BFLOAT16_TABLES
    if VENDOR == "cuda":  # the first four codes, then the last four
        index, side = words & 0x77777777, and_or(words >> 1, 0x44444444, 0x32103210, VENDOR)
        index, side = tl.join(index, index >> 16), tl.join(side, side >> 16)
        front, back = 0x5140, 0x7362
    else:  # the even codes, then the odd ones
        codes = tl.join(words, words >> 4)
        index, side = codes & 0x07070707, and_or(codes >> 1, 0x04040404, 0x03020100, VENDOR)
        front, back = 0x05010400, 0x07030602
    lows, highs = _look_up(index, side, TABLES, 0, VENDOR), _look_up(index, side, TABLES, 4, VENDOR)
    pairs = tl.join(permute(lows, highs, front, VENDOR), permute(lows, highs, back, VENDOR))
    values = halves(pairs, DTYPE)
    return values if VENDOR == "cuda" else values.permute(0, 1, 3, 4, 2)


@triton.jit
def _by_selects(words: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    codes = (words[:, :, None] >> (4 * tl.arange(0, 8))) & 15
    values = tl.zeros(codes.shape, tl.float32)
    for code in tl.static_range(16):
        values = tl.where(codes == code, VALUES[code], values)
    return values.to(DTYPE)


@triton.jit
def unpack(words: tl.tensor, DTYPE: tl.constexpr, VENDOR: tl.constexpr) -> tl.tensor:
    if DTYPE == tl.float32 or VENDOR == "":
        values = _by_selects(words, DTYPE)
    else:
        values = _by_permutes(words, DTYPE, VENDOR)
    return values
