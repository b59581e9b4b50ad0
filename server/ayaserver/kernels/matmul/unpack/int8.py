"""int8 codes to their values."""

import triton
import triton.language as tl

from ayaserver.kernels.matmul.unpack.instructions import (
    and_or,
    differences,
    halves,
    permute,
    top_halves,
)

TOP_BITS = tl.constexpr(0x80808080 - 2**32)


@triton.jit
def _by_masks(words: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Conversions are slow. A code is its low seven bits minus its top bit, and each of those is
    exact in the mantissa of a float whose last place is worth one."""
    BASE: tl.constexpr = 0x64006400 if DTYPE == tl.float16 else 0x43004300
    pairs = tl.join(words, words >> 8)
    low_bits = and_or(pairs, 0x007F007F, BASE, "cuda")
    return differences(low_bits, and_or(pairs, 0x00800080, BASE, "cuda"), DTYPE)


@triton.jit
def _by_casts(words: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    pairs = tl.join(words, words >> 8)
    return tl.join(pairs.to(tl.int8), (pairs >> 16).to(tl.int8)).to(DTYPE)


@triton.jit
def plus_1024(words: tl.tensor) -> tl.tensor:
    """Unsigned bytes as float16, on AMD. Under a byte of 0x64, each is 1,024 more than itself."""
    even, odd = permute(words, 0x64, 0x04020400, "hip"), permute(words, 0x64, 0x04030401, "hip")
    return halves(tl.join(even, odd), tl.float16)


@triton.jit
def by_float32(words: tl.tensor) -> tl.tensor:
    """Signed bytes as bfloat16, on AMD, which converts any byte of a word in one instruction."""
    pairs = tl.join(words, words >> 8)
    return top_halves(pairs.to(tl.int8).to(tl.float32), (pairs >> 16).to(tl.int8).to(tl.float32))


@triton.jit
def unpack(words: tl.tensor, DTYPE: tl.constexpr, VENDOR: tl.constexpr) -> tl.tensor:
    if DTYPE == tl.float32 or VENDOR == "":
        values = _by_casts(words, DTYPE)
    elif VENDOR == "cuda":
        values = _by_masks(words, DTYPE)
    elif DTYPE == tl.float16:
        values = plus_1024(words ^ TOP_BITS) - 1152.0
    else:
        values = by_float32(words)
    return values
