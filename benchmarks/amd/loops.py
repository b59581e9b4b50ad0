"""What one iteration of a matmul's loop costs for each weight."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ayaserver.formats.packing import STRIP, Packing
from ayaserver.hardware.cards import lds_bytes
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.offline import compiling_for
from ayaserver.kernels.matmul import cases as matmul_cases
from ayaserver.kernels.matmul.configs import configs
from ayaserver.kernels.matmul.split_k import MatmulConfig
from benchmarks.amd.assembly import Assembly, Instruction, parse

LANES = 64
SIMDS = 4  # in a compute unit


@dataclass(frozen=True)
class Cost:
    """Instructions count once for each lane, and are divided by the weights that they serve."""

    valu: float
    matrix_passes: float  # a pass takes as long as a VALU instruction
    lds: float
    lane_moves: float  # ds_bpermute
    # How often a weight goes from memory to the matrix cores through registers alone. Under 1, it
    # passes through LDS. Over 1, several waves load and unpack it.
    unpackings: float
    registers: int
    lds_bytes: int
    occupancy: int  # waves on each SIMD, as registers and LDS allow


def costs(
    card: str, dtype: torch.dtype, packing: Packing | None, tokens: int
) -> dict[MatmulConfig, Cost]:
    """Of each config that the tuner would try."""
    cases = Cases(device=torch.device("cpu"), dtype=dtype, packing=packing)
    found = {}
    with compiling_for(card) as builds:
        for config in configs(cases.matrix(64, 64), tokens):
            matmul_cases.matmul(cases, config, tokens - 3)
            found[config] = cost_of(builds[-1], config)
    return found


def cost_of(build: Any, config: MatmulConfig) -> Cost:
    assembly = parse(build.asm["amdgcn"])
    loop, weights = main_loop(assembly), config.outputs * config.strips * STRIP
    multiplied = sum(math.prod(_shape(each)) for each in loop if each.is_matrix) * config.warps
    if multiplied != weights * config.inputs:
        raise ValueError(
            f"the loop makes {multiplied} multiplications, which is not one iteration of {config}"
        )
    share = LANES * config.warps / weights
    programs = lds_bytes(assembly.card) // max(build.metadata.shared, 1)
    return Cost(
        valu=share * sum(each.is_valu for each in loop),
        matrix_passes=share * sum(assembly.passes(each) for each in loop if each.is_matrix),
        lds=share * sum(each.name.startswith("ds_") for each in loop),
        lane_moves=share * sum(each.name == "ds_bpermute_b32" for each in loop),
        unpackings=_factors_from_memory(loop) * config.warps / weights,
        registers=assembly.settings["TotalNumVgprs"],
        lds_bytes=build.metadata.shared,
        occupancy=min(assembly.settings["Occupancy"], math.ceil(programs * config.warps / SIMDS)),
    )


def main_loop(assembly: Assembly) -> list[Instruction]:
    """The instructions on a way from an MFMA back to it. Pipelining leaves others outside."""
    code, predecessors = assembly.code, defaultdict(list)
    for place in range(len(code)):
        for after in assembly.successors(place):
            predecessors[after].append(place)
    for place in (place for place, each in enumerate(code) if each.is_matrix):
        if place in (ahead := _reached(place, assembly.successors)):
            return [code[n] for n in sorted(ahead & _reached(place, predecessors.__getitem__))]
    raise ValueError("no loop holds a matrix instruction")


def _reached(start: int, neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    found, pending = set(), [start]
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def _factors_from_memory(loop: Sequence[Instruction]) -> int:
    """How many values one wave's iteration makes from its own loads and gives to MFMA."""
    origins: dict[int, object] = {}  # for each register that holds such a value, what wrote it
    factors = {}
    for iteration in range(3):  # loads run up to two iterations ahead
        for place, each in enumerate(loop):
            if each.is_matrix and iteration == 2:
                _, side, depth = _shape(each)
                for factor in each.operands[1:3]:
                    if origin := origins.get(factor.value):
                        factors[origin] = side * depth
            if each.is_valu or each.is_load or each.is_matrix:
                target, *sources = each.operands
                read = (origins.get(number) for source in sources for number in source.vectors)
                is_loaded = "_load_" in each.name or (each.is_valu and any(read))
                for number in target.vectors:
                    origins[number] = (iteration, place, number) if is_loaded else None
    return sum(factors.values())


def _shape(instruction: Instruction) -> list[int]:
    return [int(size) for size in re.findall(r"(\d+)x(\d+)x(\d+)", instruction.name)[0]]
