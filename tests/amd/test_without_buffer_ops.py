"""With AMDGCN_USE_BUFFER_OPS=0, as some teams set it, Triton writes other loads and stores."""

from dataclasses import replace

import pytest
import triton

from ayaserver.kernels.checking.compare import check_kernel
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.suite import NAMES, Kernels
from tests.amd import test_matmuls
from tests.amd.builds import in_turns
from tests.amd.executing import executing_for
from tests.amd.test_kernels import AYA


def run(build, work):
    with pytest.MonkeyPatch.context() as patch, executing_for(build.card) as launched:
        patch.setenv("AMDGCN_USE_BUFFER_OPS", "0")
        assert not triton.knobs.amd.use_buffer_ops
        work()
    assert launched
    assert not [each.name for each in launched if "buffer_load" in each.asm["amdgcn"]]


@pytest.mark.parametrize(("name", "build"), in_turns(zip(NAMES), each=1), ids=str)
def test_kernel_matches_reference(name, build):
    cases = replace(AYA, dtype=build.dtype, heads=8, kv_heads=2, quantization="int8")
    run(build, lambda: check_kernel(name, Kernels.triton([name]), cases))


@pytest.mark.parametrize(("packing", "build"), in_turns(zip(PACKINGS), each=1), ids=str)
def test_the_matmul_is_right(packing, build):
    cases = test_matmuls.cases_for(packing, build)
    run(
        build,
        lambda: test_matmuls.check(cases, replace(test_matmuls.first_config(cases), splits=3)),
    )
