"""An 8-bit cache's words, to and from floats, in registers. `cache.py` describes them."""

import triton
import triton.language as tl

from ayaserver.formats.kv import FP8, INT8

INT8_LARGEST, FP8_LARGEST = tl.constexpr(INT8.largest), tl.constexpr(FP8.largest)


@triton.jit
def worth(CODES: tl.constexpr) -> float:
    """A code's value, over the float that `split` makes of it."""
    return 2.0**9 if CODES == "int8" else 2.0**8


@triton.jit
def _float8_bits(steps: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The sign and the other seven bits of the nearest code, on a card with or without FP8."""
    size = tl.abs(steps)
    bits = size.to(tl.int32, bitcast=True)
    normal = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3)
    rest = tl.where(size < 2.0**-6, (size * 2.0**9 + 0.5).to(tl.int32), tl.minimum(normal, 126))
    return (steps < 0).to(tl.int32), rest


@triton.jit
def store(
    head: tl.tensor, words: tl.tensor, scale: tl.tensor, DIM: tl.constexpr, CODES: tl.constexpr
) -> None:
    """Round the values at `head`, and store them at `words` and `scale`."""
    dims = tl.arange(0, triton.next_power_of_2(DIM) // 2)
    first = tl.load(head + dims, dims < DIM // 2, 0.0).to(tl.float32)
    second = tl.load(head + DIM // 2 + dims, dims < DIM // 2, 0.0).to(tl.float32)
    # As integers, sizes have NaN above all others, where a float's maximum would hide it.
    sizes = tl.maximum(
        tl.abs(first).to(tl.int32, bitcast=True), tl.abs(second).to(tl.int32, bitcast=True)
    )
    largest = tl.maximum(tl.max(sizes), 0x0DA24260).to(tl.float32, bitcast=True)  # 1e-30
    step = largest / (INT8_LARGEST if CODES == "int8" else FP8_LARGEST)
    first, second = first * (1 / step), second * (1 / step)
    if CODES == "int8":
        both = (first + 128.5).to(tl.int32) & 255 | (second + 128.5).to(tl.int32) << 8
    else:
        first_sign, first_rest = _float8_bits(first)
        second_sign, second_rest = _float8_bits(second)
        both = first_rest | first_sign << 14 | second_rest << 7 | second_sign << 15
    tl.store(words + dims, both.to(tl.int16), dims < DIM // 2)
    tl.store(scale, step.to(tl.int32, bitcast=True))


@triton.jit
def _in_pairs(words: tl.tensor, ASM: tl.constexpr) -> tl.tensor:
    """On NVIDIA, where Triton would take each word apart from its neighbour in the register."""
    return tl.inline_asm_elementwise(
        "{ .reg .b32 t, u, v; " + ASM + " }", "=r,r", [words], tl.float16, True, 2
    )


@triton.jit
def split(
    words: tl.tensor, DTYPE: tl.constexpr, CODES: tl.constexpr, VENDOR: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The codes of each half of a head, as floats. Any word gives finite ones."""
    bits = words.to(tl.uint16, bitcast=True)
    if CODES == "int8":  # a byte alone is a float16 of 2**-24 times itself
        if VENDOR == "cuda":
            FMA: tl.constexpr = (
                "mov.b32 u, 0x78007800; mov.b32 v, 0xB400B400; fma.rn.f16x2 $0, t, u, v;"
            )
            first = _in_pairs(words, "and.b32 t, $1, 0x00FF00FF; " + FMA)
            second = _in_pairs(words, "prmt.b32 t, $1, 0, 0x4341; " + FMA)
        else:
            first = (bits & 0xFF).to(tl.float16, bitcast=True) * 2.0**15 - 0.25
            second = (bits >> 8).to(tl.float16, bitcast=True) * 2.0**15 - 0.25
    elif VENDOR == "cuda":
        first = _in_pairs(
            words,
            "shl.b32 t, $1, 7; and.b32 t, t, 0x3F803F80; shl.b32 u, $1, 1; "
            "lop3.b32 $0, u, 0x80008000, t, 0xEA;",
        )
        second = _in_pairs(words, "and.b32 $0, $1, 0xBF80BF80;")
    else:
        first = (bits << 7 & 0x3F80 | bits << 1 & 0x8000).to(tl.float16, bitcast=True)
        second = (bits & 0xBF80).to(tl.float16, bitcast=True)
    return first.to(DTYPE), second.to(DTYPE)
