"""Each kernel against its reference: on the GPU if there is one, else under the interpreter."""

from dataclasses import replace

import pytest
import torch

from ayaserver.formats.kv import FP8, INT8
from ayaserver.kernels.attention import reference as attention_reference
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import MismatchError, check_kernel, require_close, run_case
from ayaserver.kernels.checking.survey import CACHE_NAMES, PACKINGS
from ayaserver.kernels.elementwise import reference
from ayaserver.kernels.matmul import cases as matmul_cases
from ayaserver.kernels.matmul import reference as matmul_reference
from ayaserver.kernels.matmul.dequantize import dequantize
from ayaserver.kernels.matmul.split_k import MatmulConfig, _arrivals
from ayaserver.kernels.suite import NAMES, Kernels

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
# The interpreter cannot compute in bfloat16.
DTYPES = [torch.float32, torch.float16, *[torch.bfloat16] * (DEVICE.type == "cuda")]
ODD = Cases(
    device=DEVICE,
    hidden_size=200,
    intermediate_size=2100,
    heads=6,
    kv_heads=2,
    head_dim=40,
    vocab_size=4200,
)
ON_INTEGERS = ("recycle", "accept", "draft")  # no model's shape or type bears on these
SHAPES = {
    "cohere": replace(ODD, quantization="nf4"),
    "llama": replace(
        ODD, quantization="int8", centered_norm=False, rope_interleaved=False, heads=2, head_dim=64
    ),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("sample", *ON_INTEGERS)])
def test_kernel_matches_reference(name, shape, dtype):
    check_kernel(name, Kernels.triton([name]), replace(SHAPES[shape], dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("shape", "codes"), [("cohere", INT8), ("llama", FP8)], ids=str)
@pytest.mark.parametrize("name", [*CACHE_NAMES, "move"])
def test_kernel_matches_reference_on_an_8_bit_cache(name, shape, codes, dtype):
    check_kernel(name, Kernels.triton([name]), replace(SHAPES[shape], dtype=dtype, kv_codes=codes))


@pytest.mark.parametrize("name", ON_INTEGERS)
def test_integer_kernel_matches_reference(name):
    check_kernel(name, Kernels.triton([name]), ODD)


@pytest.mark.parametrize("factor", [1.012, torch.nan, torch.inf])
def test_the_check_notices_one_wrong_row_of_its_last_output(factor):
    def add_norm(residual, updates, *settings):
        normed, summed = reference.add_norm(residual, updates, *settings)
        summed[2] *= factor if len(updates) == 2 else 1
        return normed, summed

    with pytest.raises(MismatchError):
        check_kernel("add_norm", Kernels(add_norm=add_norm), ODD)


def test_the_check_allows_rounding_and_little_more():
    want = torch.ones(50, 8)
    got = want.clone()
    got[7] += 0.006
    require_close([got], [want], torch.float16)
    with pytest.raises(ValueError, match="zip"):
        require_close([got], [want, want], torch.float16)
    got[7] += 0.004
    with pytest.raises(MismatchError):
        require_close([got], [want], torch.float16)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize(
    "config",
    [MatmulConfig(16, 64, 2, 4, 2), MatmulConfig(32, 128, 1, 4, 2, splits=3, portable=True)],
    ids=str,
)
def test_matmul_matches_reference(config, packing, dtype):
    cases = replace(ODD, dtype=dtype, packing=PACKINGS[packing])
    rows = config.inputs - 3
    require_close(
        matmul_cases.matmul(cases, config, rows),
        matmul_cases.matmul(cases, Kernels().linear, rows),
        dtype,
    )


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("packing", [name for name, packing in PACKINGS.items() if packing])
@pytest.mark.parametrize(
    "config", [MatmulConfig(256, 128, 1, 8, 3), MatmulConfig(64, 128, 2, 4, 2, splits=2)], ids=str
)
def test_a_matmul_of_many_tokens_matches_reference(config, packing, dtype):
    cases = replace(ODD, dtype=dtype, packing=PACKINGS[packing])
    ours, plain = (matmul_cases.long_matmul(cases, way) for way in (config, Kernels().linear))
    require_close(ours, plain, dtype)


def test_matmul_of_odd_sizes_repeats_exactly():
    x, matrix = ODD.matrix(5, 203), ODD.matrix(77, 203)
    matmul = MatmulConfig(16, 64, 2, 4, 2, splits=8)  # more splits than there is work for
    first = matmul(x, matrix)
    require_close([first], [x.float() @ matrix.float().T], torch.float16)
    assert all(torch.equal(matmul(x, matrix), first) for _ in range(2))
    # The interpreter runs programs in order, so a counter left standing would not show above.
    stream = torch.cuda.current_stream() if x.is_cuda else None
    assert not _arrivals(x.device, stream).any()


def test_nf4_whose_blocks_run_across_rows_is_left_to_torch():
    matrix = replace(ODD, quantization="nf4").matrix(16, 200)
    assert not MatmulConfig(16, 64, 2, 4, 2).suits(matrix)
    assert dequantize(matrix, torch.float16).shape == (16, 200)


@pytest.mark.parametrize("name", ["attention", "dequantize"])
@pytest.mark.parametrize("shape", SHAPES)
def test_references_give_the_same_in_small_pieces(name, shape, monkeypatch):
    cases = replace(SHAPES[shape], dtype=torch.float32)
    whole = run_case(name, Kernels(), cases)
    monkeypatch.setattr(attention_reference, "QUERIES_TOGETHER", 11)
    monkeypatch.setattr(attention_reference, "TOKENS_TOGETHER", 128)
    monkeypatch.setattr(matmul_reference, "DEQUANTIZED_VALUES", 7 * 192)
    require_close(run_case(name, Kernels(), cases), whole, torch.float32)
