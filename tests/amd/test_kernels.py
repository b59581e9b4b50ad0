"""Every kernel's AMD build, executed against its reference. A kernel in `NAMES` joins by itself."""

from dataclasses import replace

import pytest
import torch

from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import check_kernel
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.suite import NAMES, Kernels
from tests.amd.builds import in_turns
from tests.amd.executing import executing_for

# Aya's widths, but for a vocabulary of two of the sampler's chunks.
AYA = Cases(device=torch.device("cpu"), vocab_size=4200)
# Like SmolLM2, with widths that are no powers of two.
ODD = replace(
    AYA,
    hidden_size=200,
    intermediate_size=2100,
    heads=6,
    kv_heads=2,
    head_dim=40,
    centered_norm=False,
    rope_interleaved=False,
)
UNQUANTIZED = [name for name in NAMES if name != "dequantize"]
PACKED = [name for name, packing in PACKINGS.items() if packing]


def check(name, cases, build):
    with executing_for(build.card) as launched:
        check_kernel(name, Kernels.triton([name]), replace(cases, dtype=build.dtype))
    assert launched


@pytest.mark.parametrize(("name", "build"), in_turns(zip(UNQUANTIZED), each=4), ids=str)
def test_kernel_matches_reference(name, build):
    check(name, AYA, build)


@pytest.mark.parametrize(("name", "build"), in_turns(zip(UNQUANTIZED), each=1), ids=str)
def test_kernel_matches_reference_at_odd_widths(name, build):
    check(name, ODD, build)


@pytest.mark.parametrize(("packing", "build"), in_turns(zip(PACKED), each=2), ids=str)
def test_dequantize_matches_reference(packing, build):
    check("dequantize", replace(AYA, packing=PACKINGS[packing]), build)
