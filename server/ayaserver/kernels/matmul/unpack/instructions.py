"""Instructions that Triton does not find by itself, for each vendor.

AMD's are never inline assembly: LLVM would leave out the wait states that they need beside MFMA.
"""

from typing import Any

import triton
import triton.language as tl


@tl.core.extern
def _amd_permute(high: tl.tensor, low: tl.tensor, choice: tl.tensor, _semantic: Any = None) -> Any:
    intrinsic = {(tl.int32,) * 3: ("llvm.amdgcn.perm", tl.int32)}
    return tl.core.extern_elementwise(
        "", "", [high, low, choice], intrinsic, is_pure=True, _semantic=_semantic
    )


@triton.jit
def permute(low: tl.tensor, high: tl.tensor, choice: tl.tensor, VENDOR: tl.constexpr) -> tl.tensor:
    """Four of the eight bytes of `low` and `high`. NVIDIA chooses by nibbles, AMD by bytes."""
    if VENDOR == "cuda":
        ASM: tl.constexpr = "prmt.b32 $0, $1, $2, $3;"
        word = tl.inline_asm_elementwise(ASM, "=r,r,r,r", [low, high, choice], tl.int32, True, 1)
    else:
        word = _amd_permute(high, low, choice)
    return word


@triton.jit
def and_or(x: tl.tensor, MASK: tl.constexpr, BITS: tl.constexpr, VENDOR: tl.constexpr) -> tl.tensor:
    """`x & MASK | BITS`, in one instruction on NVIDIA."""
    if VENDOR == "cuda":
        ASM: tl.constexpr = "lop3.b32 $0, $1, $2, $3, 0xEA;"
        x = tl.inline_asm_elementwise(ASM, "=r,r,r,r", [x, MASK, BITS], tl.int32, True, 1)
    else:
        x = x & MASK | BITS
    return x


@triton.jit
def after_matmuls(words: tl.tensor) -> tl.tensor:
    """The same words, once Hopper's matmuls under way have ended.

    Triton 3.6 would unpack them into registers that those still read.
    """
    WAIT: tl.constexpr = "wgmma.wait_group.sync.aligned 0;"
    return tl.inline_asm_elementwise(WAIT, "=r,=r,=r,=r,0,1,2,3", [words], tl.int32, True, 4)


@triton.jit
def halves(pairs: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Each word's two 16-bit floats, along a new last axis."""
    return tl.join(pairs.to(tl.int16), (pairs >> 16).to(tl.int16)).to(DTYPE, bitcast=True)


@triton.jit
def differences(x: tl.tensor, y: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """`halves(x) - halves(y)`, on NVIDIA. Written so, Triton would move them between lanes."""
    KIND: tl.constexpr = "f16x2" if DTYPE == tl.float16 else "bf16x2"
    MINUS_ONES: tl.constexpr = (0xBC00BC00 if DTYPE == tl.float16 else 0xBF80BF80) - 2**32
    ASM: tl.constexpr = "fma.rn." + KIND + " $0, $1, $2, $3;"
    pairs = tl.inline_asm_elementwise(ASM, "=r,r,r,r", [y, MINUS_ONES, x], tl.int32, True, 1)
    return halves(pairs, DTYPE)


@triton.jit
def top_halves(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """Two float32s that are exact in bfloat16, as that, along a new last axis.

    AMD's cards have no bfloat16 arithmetic, and rounding to it takes five instructions.
    """
    first, second = first.to(tl.int32, bitcast=True), second.to(tl.int32, bitcast=True)
    return halves(permute(first, second, 0x07060302, "hip"), tl.bfloat16)
