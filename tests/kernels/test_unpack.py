"""NVIDIA's way to unpack weights, with its instructions emulated by the interpreter."""

import pytest
import torch
import triton
import triton.language as tl

from ayaserver.kernels import lanes
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.matmul import dequantize, reference
from ayaserver.kernels.matmul.unpack import fp8, instructions, int4, int8, nf4
from ayaserver.kernels.target import Target

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")

CPU = torch.device("cpu")
PACKED = [name for name, packing in PACKINGS.items() if packing]


@triton.jit
def permute(low, high, choice, VENDOR: tl.constexpr):
    both = (tl.cast(high, tl.int64) << 32) | (tl.cast(low, tl.int64) & 0xFFFFFFFF)
    result = tl.zeros_like(both + choice)
    for place in tl.static_range(4):
        index = (choice >> (4 * place)) & 15
        byte = (both >> (8 * (index & 7))) & 255
        result |= tl.where(index < 8, byte, (byte >> 7) * 255) << (8 * place)
    return result.to(tl.int32)


@triton.jit
def and_or(x, MASK: tl.constexpr, BITS: tl.constexpr, VENDOR: tl.constexpr):
    return x & MASK | BITS


@triton.jit
def halves(pairs, DTYPE: tl.constexpr):
    """The interpreter cannot compute in bfloat16."""
    return instructions.halves(pairs, DTYPE).to(tl.float32)


@triton.jit
def differences(x, y, DTYPE: tl.constexpr):
    return halves(x, DTYPE) - halves(y, DTYPE)


def assert_dequantizes(name, dtype, rows=70):
    matrix = Cases(device=CPU, packing=PACKINGS[name]).matrix(rows, 192)
    got, expected = dequantize.dequantize(matrix, dtype), reference.dequantize(matrix, dtype)
    torch.testing.assert_close(got, expected, rtol=2 * torch.finfo(dtype).eps, atol=1e-6)
    return expected


@pytest.mark.parametrize(
    ("name", "dtype"),
    # The other codes compute in bfloat16 itself, so only a card can check that.
    [*((name, torch.float16) for name in PACKED), *((name, torch.bfloat16) for name in PACKED[:2])],
    ids=str,
)
def test_vendor_path_matches_reference(monkeypatch, name, dtype):
    for module in (fp8, int4, int8, nf4):
        for stand_in in (permute, and_or, halves, differences):
            monkeypatch.setattr(module, stand_in.__name__, stand_in, raising=False)
    monkeypatch.setattr(dequantize, "target", lambda device: Target("cuda", 65536, 8))
    assert_dequantizes(name, dtype)


@pytest.mark.parametrize("rows", [70, 80])  # only whole blocks of 16 rows take turns on AMD
@pytest.mark.parametrize("name", PACKED)
def test_each_vendors_order_holds_the_same_weights(monkeypatch, name, rows):
    for_nvidia = assert_dequantizes(name, torch.float16, rows)
    monkeypatch.setattr(lanes, "on_cpu", lanes.AMD)
    assert torch.equal(assert_dequantizes(name, torch.float16, rows), for_nvidia)
