"""Builds for an absent NVIDIA card, in a process without the interpreter. tests/amd/ has AMD's."""

import os
import subprocess
import sys

import pytest
import triton

# Most of a build's time goes after Triton's passes for the card. From there on, only inline PTX is
# ours to get wrong.
LOWER_ONLY = """
from triton.backends.nvidia.compiler import CUDABackend
def lower_only(wanted):
    def add_stages(backend, stages, *arguments, add_all=CUDABackend.add_stages):
        add_all(backend, stages, *arguments)
        llir, ptx, cubin = stages["llir"], stages["ptx"], stages["cubin"]
        stages["llir"] = lambda ir, facts: llir(ir, facts) if wanted(str(ir)) else stop(facts)
        stages["ptx"] = lambda ir, facts: ir and ptx(ir, facts)
        stages["cubin"] = lambda ir, facts: cubin(ir, facts) if ir else b""
    CUDABackend.add_stages = add_stages
def stop(facts):
    facts.update(name="unfinished", shared=0)
    return ""
"""
COMPILE = """
import torch
from ayaserver.kernels.matmul import configs
from ayaserver.kernels.checking import survey
lower_only(lambda ir: "inline_asm" in ir)
# The other row counts and configs differ only in their sizes.
survey.TOKEN_BUCKETS, every = survey.TOKEN_BUCKETS[:1], configs.configs
configs.configs = lambda matrix, tokens: every(matrix, tokens)[:1]
print(survey.check_target("sm_90", [torch.bfloat16, torch.float32]))
"""
# Each config for which Hopper's matrix instructions may still be running when a turn ends.
IN_FLIGHT = """
import re, torch
from ayaserver.formats.nf4 import NF4
from ayaserver.formats.packing import BYTES, FLOAT8, NIBBLES
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.offline import compiling_for
from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.matmul.configs import configs
lower_only(lambda ir: False)
with compiling_for("sm_90") as compiled:
    for packing in (BYTES, FLOAT8, NIBBLES, NF4.packing(64)):
        matrix = Cases(device=torch.device("cpu"), packing=packing).matrix(256, 256)
        one_strip = [MatmulConfig(64, 64, 1, 4, 4)] * (packing is BYTES)
        for config in [*(t for rows in (32, 64, 256) for t in configs(matrix, rows)), *one_strip]:
            config(torch.zeros(3, 256).half(), matrix)
            code = compiled[-1].asm["ttgir"]
            if re.search("pendings = [1-9]", code) and "wait_group.sync.aligned 0" not in code:
                print(packing.code, config.strips)
"""
# The formats whose unpacked weights change lanes on their way to the matrix instructions.
SHUFFLED = """
import re, torch
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.offline import compiling_for
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.matmul.configs import configs
lower_only(lambda ir: False)
with compiling_for("sm_90") as compiled:
    for name, packing in PACKINGS.items():
        matrix = Cases(device=torch.device("cpu"), packing=packing).matrix(256, 256)
        configs(matrix, 16)[0](torch.zeros(3, 256).half(), matrix)
        if re.search("convert_layout.*dot_op", compiled[-1].asm["ttgir"]):
            print(name)
"""


def run(code, cache):
    """`cache` keeps unfinished builds away from real ones."""
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-c", LOWER_ONLY + code]
    done = subprocess.run(
        command, env=env | {"TRITON_CACHE_DIR": cache}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_kernels_compile_for_nvidia(tmp_path):
    assert run(COMPILE, tmp_path) == "[]"
    assert {file.stem for file in tmp_path.glob("*/*.cubin") if file.stat().st_size} == {
        "_matmul",
        "_dequantize",
        "_attend",
        "_attend_shared",
        "_attend_tree",
        "_expand_blocks",
    }


@pytest.mark.skipif(not triton.__version__.startswith("3.6"), reason="the fault is Triton 3.6's")
def test_no_matmul_unpacks_into_registers_that_are_being_multiplied(tmp_path):
    assert run(IN_FLIGHT, tmp_path) == "int8 1"  # only the config that is no longer offered


def test_unpacked_weights_stay_in_their_lanes(tmp_path):
    assert run(SHUFFLED, tmp_path) == ""
