"""Uniform 4-bit codes to their values."""

import triton
import triton.language as tl

from ayaserver.kernels.matmul.unpack.instructions import and_or, differences, halves, permute
from ayaserver.kernels.matmul.unpack.int8 import TOP_BITS, by_float32, plus_1024


@triton.jit
def _pairs(words: tl.tensor) -> tl.tensor:
    """Four shifts of each word. Each has a pair of codes at the bottom of its halves."""
    return tl.join(tl.join(words, words >> 8), tl.join(words >> 4, words >> 12))


@triton.jit
def _by_casts(words: tl.tensor, zeros: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    pairs = _pairs(words)
    return (tl.join(pairs & 15, pairs >> 16 & 15) - zeros[:, :, None, None, None]).to(DTYPE)


@triton.jit
def _by_masks(words: tl.tensor, zeros: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """A code is exact in the mantissa of a float whose last place is worth one."""
    BASE: tl.constexpr = 0x64006400 if DTYPE == tl.float16 else 0x43004300
    offsets = (zeros * 0x10001 | BASE)[:, :, None, None]
    return differences(and_or(_pairs(words), 0x000F000F, BASE, "cuda"), offsets, DTYPE)


@triton.jit
def _by_bytes(words: tl.tensor, zeros: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """AMD's way: the even codes and the odd ones, a byte each, as int8's are unpacked."""
    codes = tl.join(words, words >> 4) & 0x0F0F0F0F
    if DTYPE == tl.float16:
        offsets = halves(permute(zeros, 0xE4, 0x04000400, "hip"), DTYPE)  # -1,024 less the zero
        values = plus_1024(codes) + offsets[:, :, None, None, :]
    else:  # one addition takes the zero point from four codes
        values = by_float32(codes + ((128 - (zeros & 255)) * 0x01010101)[:, :, None] ^ TOP_BITS)
    return values.permute(0, 1, 3, 2, 4)


@triton.jit
def unpack(
    words: tl.tensor, DTYPE: tl.constexpr, VENDOR: tl.constexpr, zeros: tl.tensor = None
) -> tl.tensor:
    if zeros is None:
        zeros = tl.full((1, 1), 8, tl.int32)
    if DTYPE == tl.float32 or VENDOR == "":
        values = _by_casts(words, zeros & 255, DTYPE)
    elif VENDOR == "hip":
        values = _by_bytes(words, zeros, DTYPE)
    else:
        values = _by_masks(words, zeros & 255, DTYPE)
    return values
