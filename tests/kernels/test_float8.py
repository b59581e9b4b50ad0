"""The matmul in FP8: on the GPU if there is one, else under the interpreter."""

from dataclasses import replace

import pytest
import torch

from ayaserver.formats.packing import FLOAT8
from ayaserver.kernels import lanes
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import require_close
from ayaserver.kernels.matmul import reference
from ayaserver.kernels.matmul.float8 import Float8Config, float8_ways
from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.matmul.unpack.strips import piece_of
from ayaserver.kernels.suite import Kernels
from tests.support.engine import DEVICE, needs_gpu

ROUNDED = Kernels(float8_matmul=reference.float8_matmul).linear


@pytest.mark.parametrize("order", [lanes.NVIDIA, lanes.AMD], ids=["nvidia", "amd"])
@pytest.mark.parametrize("group", [None, 128])
def test_it_matches_the_reference(monkeypatch, group, order):
    monkeypatch.setattr(lanes, "on_cpu", order)
    cases = Cases(device=torch.device(DEVICE), packing=replace(FLOAT8, group=group))
    matrix = cases.matrix(208, 384)
    matrix.scales[0, :5] = 0  # as a block of zeros may have
    # The interpreter rounds to FP8 wrongly, so these inputs need no rounding.
    x = cases.matrix(300, 384).read(slice(None))
    x = (x / x.abs().amax(1, keepdim=True) * 448).to(torch.float8_e4m3fn).half() / 2**12
    for way in float8_ways(matrix, x.dtype) or [Float8Config(n, 128, 4, 2) for n in (16, 128)]:
        for gated in (False, True):
            require_close([way(x, matrix, gated)], [ROUNDED(x, matrix, gated)], torch.float16)


@needs_gpu
def test_the_end_of_a_step_of_over_two_billion_values():
    matrix = Cases(device=torch.device(DEVICE), packing=FLOAT8).matrix(128, 2**14)
    x = torch.randn(2**17 + 256, 2**14, dtype=torch.float16, device=DEVICE).div_(16)
    if not (ways := float8_ways(matrix, x.dtype)):
        pytest.skip("this card does not multiply in FP8")
    way = ways[0]
    assert torch.equal(way(x, matrix)[-256:], way(x[-256:], matrix))


def test_only_long_inputs_are_rounded():
    cases = Cases(device=torch.device(DEVICE), dtype=torch.float32, packing=FLOAT8)
    matrix, x = cases.matrix(64, 256), replace(cases, packing=None).matrix(33, 256)
    exact = Kernels().linear(x, matrix)
    torch.testing.assert_close(ROUNDED(x[:32], matrix), exact[:32], atol=1e-4, rtol=1e-4)
    assert 0.01 < (ROUNDED(x, matrix) - exact).norm() / exact.norm() < 0.04


@pytest.mark.parametrize(("width", "piece"), [(512, 128), (576, 64)])
def test_a_few_rows_read_whole_cache_lines_where_the_width_allows(width, piece):
    cases = Cases(device=torch.device(DEVICE), packing=FLOAT8)
    matrix, x = cases.matrix(80, width), replace(cases, packing=None).matrix(3, width) / 16
    assert piece_of(matrix, strips=4) == piece
    found = MatmulConfig(16, 64, 4, 4, 2, splits=2)(x, matrix)
    require_close([found], [Kernels().linear(x, matrix)], torch.float16)
