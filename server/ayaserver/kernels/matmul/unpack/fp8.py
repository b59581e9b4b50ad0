"""float8_e4m3fn codes to their values, also on cards that have no FP8, or another kind."""

import triton
import triton.language as tl

from ayaserver.kernels.matmul.unpack.instructions import halves, permute, top_halves


@triton.jit
def _spread(words: tl.tensor, VENDOR: tl.constexpr) -> tl.tensor:
    """The first two codes and the last two, each with its sign extended to 16 bits."""
    if VENDOR == "cuda":  # from 8 up, a choice is a byte's sign
        front, back = permute(words, 0, 0x9180, VENDOR), permute(words, 0, 0xB3A2, VENDOR)
    elif VENDOR == "hip":  # here too, but only of the odd bytes
        front = permute(words, words << 8, 0x08010A00, VENDOR)
        back = permute(words, words << 8, 0x09030B02, VENDOR)
    else:
        front = (words << 24 >> 24 & 0xFFFF) | (words << 16 >> 24 << 16)
        back = (words << 8 >> 24 & 0xFFFF) | (words >> 24 << 16)
    return tl.join(front, back)


@triton.jit
def _widen(pairs: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """In the place of a wider float's bits, a code is its value times a power of two.

    Multiplying that away also leaves no denormal, which an MI200's matrix cores would drop.
    """
    if DTYPE == tl.float16:
        values = halves(pairs << 7 & 0xBF80BF80 - 2**32, DTYPE) * 2.0**8
    else:
        values = halves(pairs << 4 & 0x87F087F0 - 2**32, DTYPE) * tl.full((), 2.0**120, DTYPE)
    return values


@triton.jit
def unpack(words: tl.tensor, DTYPE: tl.constexpr, VENDOR: tl.constexpr) -> tl.tensor:
    pairs = _spread(words, VENDOR)
    if DTYPE == tl.float32 or VENDOR == "":
        values = _widen(pairs, tl.float16).to(DTYPE)
    elif VENDOR == "hip" and DTYPE == tl.bfloat16:
        first, second = _widen(pairs, tl.float16).to(tl.float32).split()
        values = top_halves(first, second)
    else:
        values = _widen(pairs, DTYPE)
    return values
