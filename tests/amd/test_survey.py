"""What `doctor --target` compiles, and the cards that the interpreter cannot execute."""

from unittest import mock

import pytest
import torch

from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking import survey
from ayaserver.kernels.checking.offline import compiling_for
from ayaserver.kernels.matmul.configs import configs
from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.suite import MODULES, TOKEN_BUCKETS
from tests.amd.builds import EVERYTHING, Build

MI210, MI300X = (Build("pinned", card, "float16") for card in ("gfx90a", "gfx942"))


@pytest.mark.parametrize("build", [MI300X], ids=str)
def test_the_survey_launches_every_kernel_format_and_config(build):
    launches = []

    def record(kernel, *args, **kwargs):
        sizes = [
            v.untyped_storage().size() for v in (*args, *kwargs.values()) if torch.is_tensor(v)
        ]
        launches.append((kernel.fn.__module__.rpartition(".")[2], max(sizes), kwargs))
        return mock.Mock(asm={})

    with mock.patch("triton.runtime.jit.JITFunction.run", record):
        assert survey.check_target(build.card) == []
    assert {module for module, _, _ in launches} >= {
        *(path.split(".")[1] for path in MODULES.values()),
        "split_k",
        "float8",
        "shared",
        "expand",
    }
    large = {module for module, size, _ in launches if size >= 2**31}
    assert large == {"rope", "paged", "tree", "shared", "expand"}
    with compiling_for(build.card):
        matrices = [
            Cases(device=torch.device("cpu"), packing=packing).matrix(64, 64)
            for packing in survey.PACKINGS.values()
        ]
        offered = [
            t for matrix in matrices for rows in TOKEN_BUCKETS for t in configs(matrix, rows)
        ]
    plain = [given for module, _, given in launches if module == "split_k" and not given["gated"]]
    assert [(given["INPUTS"], given["OUTPUTS"], given["STAGES"]) for given in plain] == [
        (config.inputs, config.outputs, config.stages) for config in offered
    ]


@pytest.mark.parametrize("build", [MI210], ids=str)
def test_a_kernel_that_is_too_large_is_noticed(build):
    with compiling_for(build.card) as compiled:
        MatmulConfig(64, 64, 8, 4, 3)(torch.empty(4, 1024).half(), torch.empty(64, 1024).half())
    excesses = list(survey.amd_excesses(compiled))
    assert "bytes of shared memory, of 65536" in excesses[0]


RADEONS = [Build("3.6", "gfx1100", "float16"), Build("pinned", "gfx1201", "float16")]
if EVERYTHING:
    RADEONS += [Build("pinned", "gfx1100", "bfloat16"), Build("3.6", "gfx1201", "bfloat16")]


@pytest.mark.parametrize("build", RADEONS, ids=str)
def test_attention_spills_nothing_on_a_radeon(build):
    with mock.patch.multiple(survey, NAMES=["attention"], PACKINGS={}):
        assert survey.check_target(build.card, [build.dtype]) == []
