"""Turns a strip of a `QuantizedMatrix` into floats, in registers. Other kernels call this.

Decoding is bound by these instructions as much as by memory, so they are few. Their constants are
literals: given a loaded scalar, Triton moves the unpacked weights through shared memory.
"""

import torch
import triton
import triton.language as tl

from ayaserver.kernels.matrices import NF4_VALUES


def _byte_tables(dtype: torch.dtype) -> tl.constexpr:
    """NF4's values as eight words: four of their low bytes, then four of their high bytes."""
    pairs = torch.tensor(NF4_VALUES, dtype=dtype).view(torch.uint8).view(16, 2)
    return tl.constexpr(tuple(pairs.T.flatten().view(torch.int32).tolist()))


FLOAT16_TABLES, BFLOAT16_TABLES = _byte_tables(torch.float16), _byte_tables(torch.bfloat16)
VALUES = tl.constexpr(NF4_VALUES)


@triton.jit
def _permute(low: tl.tensor, high: tl.tensor, choice: tl.tensor, VENDOR: tl.constexpr) -> tl.tensor:
    """Four of the eight bytes of `low` and `high`. NVIDIA chooses by nibbles, AMD by bytes."""
    ASM: tl.constexpr = (
        "prmt.b32 $0, $1, $2, $3;" if VENDOR == "cuda" else "v_perm_b32 $0, $2, $1, $3"
    )
    REGISTERS: tl.constexpr = "=r,r,r,r" if VENDOR == "cuda" else "=v,v,v,v"
    return tl.inline_asm_elementwise(ASM, REGISTERS, [low, high, choice], tl.int32, True, 1)


@triton.jit
def _and_or(
    x: tl.tensor, MASK: tl.constexpr, BITS: tl.constexpr, VENDOR: tl.constexpr
) -> tl.tensor:
    """`x & MASK | BITS` in one instruction, which AMD's compiler finds by itself."""
    if VENDOR == "cuda":
        ASM: tl.constexpr = "lop3.b32 $0, $1, $2, $3, 0xEA;"
        x = tl.inline_asm_elementwise(ASM, "=r,r,r,r", [x, MASK, BITS], tl.int32, True, 1)
    else:
        x = x & MASK | BITS
    return x


@triton.jit
def _look_up(
    index: tl.tensor, side: tl.tensor, T: tl.constexpr, AT: tl.constexpr, VENDOR: tl.constexpr
) -> tl.tensor:
    """Four of a table's 16 bytes: `index` picks in both its halves, and `side` between them."""
    first = _permute(T[AT], T[AT + 1], index, VENDOR)
    return _permute(first, _permute(T[AT + 2], T[AT + 3], index, VENDOR), side, VENDOR)


@triton.jit
def _halves(pairs: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Each word's two 16-bit floats, along a new last axis."""
    return tl.join(pairs.to(tl.int16), (pairs >> 16).to(tl.int16)).to(DTYPE, bitcast=True)


@triton.jit
def _nf4_by_permutes(words: tl.tensor, DTYPE: tl.constexpr, VENDOR: tl.constexpr) -> tl.tensor:
    """Looks values up in registers, which is several times faster than loading them."""
    TABLES: tl.constexpr = FLOAT16_TABLES if DTYPE == tl.float16 else BFLOAT16_TABLES
    if VENDOR == "cuda":  # the first four codes, then the last four
        index, side = words & 0x77777777, _and_or(words >> 1, 0x44444444, 0x32103210, VENDOR)
        index, side = tl.join(index, index >> 16), tl.join(side, side >> 16)
        front, back = 0x5140, 0x7362
    else:  # the even codes, then the odd ones
        codes = tl.join(words, words >> 4)
        index, side = codes & 0x07070707, _and_or(codes >> 1, 0x04040404, 0x03020100, VENDOR)
        front, back = 0x05010400, 0x07030602
    lows, highs = _look_up(index, side, TABLES, 0, VENDOR), _look_up(index, side, TABLES, 4, VENDOR)
    pairs = tl.join(_permute(lows, highs, front, VENDOR), _permute(lows, highs, back, VENDOR))
    values = _halves(pairs, DTYPE)
    return values if VENDOR == "cuda" else values.permute(0, 1, 3, 4, 2)


@triton.jit
def _nf4_by_selects(words: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    codes = (words[:, :, None] >> (4 * tl.arange(0, 8))) & 15
    values = tl.zeros(codes.shape, tl.float32)
    for code in tl.static_range(16):
        values = tl.where(codes == code, VALUES[code], values)
    return values.to(DTYPE)


@triton.jit
def _int8_by_masks(words: tl.tensor, DTYPE: tl.constexpr, VENDOR: tl.constexpr) -> tl.tensor:
    """Conversions are slow. A code is its low seven bits minus its top bit, and each of those is
    exact in the mantissa of a float whose last place is worth one."""
    BASE: tl.constexpr = 0x64006400 if DTYPE == tl.float16 else 0x43004300
    pairs = tl.join(words, words >> 8)
    low_bits = _halves(_and_or(pairs, 0x007F007F, BASE, VENDOR), DTYPE)
    return low_bits - _halves(_and_or(pairs, 0x00800080, BASE, VENDOR), DTYPE)


@triton.jit
def _int8_by_casts(words: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    pairs = tl.join(words, words >> 8)
    return tl.join(pairs.to(tl.int8), (pairs >> 16).to(tl.int8)).to(DTYPE)


@triton.jit
def unpack_strip(
    words: tl.tensor, rows: tl.tensor, BITS: tl.constexpr, DTYPE: tl.constexpr, VENDOR: tl.constexpr
) -> tl.tensor:
    """Unscaled weights [rows, 64]. `rows` counts on through all strips.

    With an empty `VENDOR`, no instruction is specific to a card.
    """
    COUNT: tl.constexpr = rows.shape[0]
    packed = tl.load(words + rows[:, None] * (2 * BITS) + tl.arange(0, 2 * BITS))
    if DTYPE == tl.float32 or VENDOR == "":
        values = _int8_by_casts(packed, DTYPE) if BITS == 8 else _nf4_by_selects(packed, DTYPE)
    elif BITS == 8:
        values = _int8_by_masks(packed, DTYPE, VENDOR)
    else:
        values = _nf4_by_permutes(packed, DTYPE, VENDOR)
    return values.reshape(COUNT, 4, 8, 2).permute(0, 2, 1, 3).reshape(COUNT, 64)
