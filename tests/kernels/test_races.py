"""Every config at a real size, many times over. A race shows only on a card that is full."""

from dataclasses import replace

import pytest
import torch

from ayaserver.formats.packing import NIBBLES_WITH_ZEROS
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import require_close
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.matmul.configs import configs
from ayaserver.kernels.matmul.float8 import float8_ways
from ayaserver.kernels.packed import is_float8
from ayaserver.kernels.suite import TOKEN_BUCKETS, Kernels
from tests.support.engine import DEVICE, needs_gpu

ALL = PACKINGS | {NIBBLES_WITH_ZEROS.name: NIBBLES_WITH_ZEROS}


def repeated(matmul, x, matrix):
    first = matmul(x, matrix)
    assert all(torch.equal(matmul(x, matrix), first) for _ in range(30)), matmul
    return first


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("packing", ALL)
def test_matmuls_are_right_every_time(packing, dtype):
    cases = Cases(device=torch.device(DEVICE), dtype=dtype, packing=ALL[packing])
    matrix, x = cases.matrix(28672, 4096), replace(cases, packing=None).matrix(1000, 4096) / 64
    expected = Kernels().linear(x, matrix)
    for rows in (*TOKEN_BUCKETS, len(x)):
        for config in configs(matrix, rows):
            for splits in (1, 3):
                result = repeated(replace(config, splits=splits), x[:rows], matrix)
                require_close([result], [expected[:rows]], dtype)
    for way in float8_ways(matrix, dtype) if is_float8(matrix) else ():
        repeated(way, x, matrix)
