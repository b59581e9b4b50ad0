"""The matmul's AMD builds: their results, and what their loops cost."""

import itertools
from dataclasses import replace
from functools import partial

import pytest
import torch

from ayaserver.hardware.cards import spec_of_target
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import require_close
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.matmul import cases as matmul_cases
from ayaserver.kernels.matmul import reference
from ayaserver.kernels.matmul.configs import configs
from ayaserver.kernels.matmul.float8 import Float8Config, LibraryMatmul, float8_ways
from ayaserver.kernels.suite import TOKEN_BUCKETS, Kernels
from ayaserver.planning.unpacking import MATRIX_PASSES, VALU_INSTRUCTIONS
from benchmarks.amd.loops import cost_of
from tests.amd.builds import BUILDS, in_turns
from tests.amd.executing import executing_for

FEWEST, *MORE = TOKEN_BUCKETS
USUAL = {}  # the name of each code's first packing
for name, packing in PACKINGS.items():
    USUAL.setdefault(packing and packing.code, name)
# The most VALU instructions for each weight at 16 rows, by code: in float16, and in bfloat16.
MOST_VALU = {"int8": (2.5, 2.5), "nf4": (4.5, 4.5), "int4": (2.5, None), "fp8": (3, None)}


def cases_for(packing, build):
    return Cases(device=torch.device("cpu"), dtype=build.dtype, packing=PACKINGS[packing])


def check(cases, config):
    rows = config.inputs - 3
    require_close(
        matmul_cases.matmul(cases, config, rows),
        matmul_cases.matmul(cases, Kernels().linear, rows),
        cases.dtype,
    )


def first_config(cases, rows=FEWEST):
    return configs(cases.matrix(64, 64), rows)[0]


@pytest.mark.parametrize(
    ("packing", "rows", "build"),
    in_turns(itertools.product(USUAL.values(), [FEWEST]), each=4)
    + in_turns([(name, FEWEST) for name in PACKINGS if name not in USUAL.values()], each=1)
    + in_turns(itertools.product(PACKINGS, MORE), each=1),
    ids=str,
)
def test_each_config_is_right_and_lean(packing, rows, build):
    cases, costs = cases_for(packing, build), {}
    with executing_for(build.card) as launched:
        for config in configs(cases.matrix(64, 64), rows):
            check(cases, replace(config, splits=3))
            costs[config] = cost_of(launched[-1], config)
    assert costs
    for config, cost in costs.items():
        assert cost.lane_moves == 0, f"{config} moves weights between lanes"
        if cases.packing:
            assert cost.unpackings >= 1, f"{config} passes weights through LDS"
            assert cost.unpackings == 1, f"{config} unpacks a weight {cost.unpackings} times"
            most = rows == FEWEST and most_valu(cases)
            assert not most or cost.valu <= most, f"{config} takes {cost.valu:.2f}, over {most}"
    if cases.packing and rows == FEWEST:
        check_the_plans_table(cases.packing, build, min(costs.values(), key=lambda cost: cost.valu))


def check_the_plans_table(packing, build, leanest):
    """It has each code's first packing, with the pinned Triton. No other may be leaner."""
    listed = VALU_INSTRUCTIONS[build.precision][packing.code]
    first = PACKINGS[USUAL[packing.code]]
    advice = f"planning/unpacking.py has {listed}, and the assembly {leanest.valu:.2f}"
    assert leanest.valu > listed - 0.1, advice
    assert leanest.valu < listed + 0.1 or (packing, build.triton) != (first, "pinned"), advice
    assert leanest.matrix_passes == MATRIX_PASSES[build.card]
    # 16 rows make 32 operations of each weight, and a compute unit's pass serves 64 lanes.
    assert leanest.matrix_passes == 32 * 64 / spec_of_target(build.card).matrix_rate


def most_valu(cases):
    most = MOST_VALU[cases.packing.code][cases.dtype == torch.bfloat16]
    # Groups of 32 have four times the scales and zero points of the usual 128.
    return most + 0.5 if most and cases.packing.group == 32 else most


@pytest.mark.parametrize(("packing", "build"), in_turns(zip(PACKINGS), each=1), ids=str)
def test_the_portable_matmul_is_right(packing, build):
    cases = cases_for(packing, build)
    with executing_for(build.card):
        check(cases, replace(first_config(cases), portable=True))


@pytest.mark.parametrize(("packing", "build"), in_turns([("none",), ("int8",)], each=2), ids=str)
def test_odd_sizes_repeat_exactly_with_any_splits(packing, build):
    cases = cases_for(packing, build)
    x = torch.randn(5, 192 if cases.packing else 203, generator=torch.Generator().manual_seed(0))
    with executing_for(build.card):
        x, matrix = x.to(build.dtype), cases.matrix(77, x.shape[1])
        for splits in 1, 2, 8:  # the last are more than there is work for
            matmul = replace(first_config(cases), splits=splits)
            require_close([matmul(x, matrix)], [Kernels().linear(x, matrix)], build.dtype)
            assert torch.equal(matmul(x, matrix), matmul(x, matrix))


FLOAT8 = [name for name, packing in PACKINGS.items() if packing and packing.is_float8]


@pytest.mark.parametrize("build", [build for build in BUILDS if build.card == "gfx942"], ids=str)
@pytest.mark.parametrize("packing", FLOAT8)
def test_long_matmuls_in_float8_are_right(packing, build):
    cases = cases_for(packing, build)
    exact = Kernels(float8_matmul=partial(reference.float8_matmul, kind=torch.float8_e4m3fnuz))
    with executing_for(build.card):
        ways = [
            way
            for way in float8_ways(cases.matrix(128, 128), build.dtype)
            if isinstance(way, Float8Config)
        ]
        for way in ways:
            require_close(
                matmul_cases.long_matmul(cases, way),
                matmul_cases.long_matmul(cases, exact.linear),
                build.dtype,
            )
    assert ways


@pytest.mark.parametrize("build", [b for b in BUILDS[:4] if b.card == "gfx942"], ids=str)
def test_torchs_fp8_matmul_is_offered_only_where_it_gives_the_type(build):
    with executing_for(build.card):
        ways = float8_ways(cases_for(FLOAT8[0], build).matrix(128, 128), build.dtype)
    assert (LibraryMatmul() in ways) == (build.dtype == torch.bfloat16)


@pytest.mark.parametrize(("packing", "build"), in_turns([("int8",)], each=2), ids=str)
def test_a_step_of_several_tiles_is_right(packing, build):
    cases = cases_for(packing, build)
    with executing_for(build.card):
        got = matmul_cases.long_matmul(cases, replace(first_config(cases, 256), splits=2))
        require_close(got, matmul_cases.long_matmul(cases, Kernels().linear), build.dtype)
