"""Goes through every kernel for `doctor`: runs it on a card, or compiles it for an absent one."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ayaserver.formats import DENSE
from ayaserver.formats.kv import FP8, INT8
from ayaserver.formats.nf4 import NF4
from ayaserver.formats.packing import BYTES, FLOAT8, NIBBLES, NIBBLES_WITH_ZEROS, STRIP
from ayaserver.hardware.cards import lds_bytes
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import require_close, run_case, summary
from ayaserver.kernels.matmul import cases as matmul_cases
from ayaserver.kernels.matmul import reference
from ayaserver.kernels.packed import is_float8
from ayaserver.kernels.suite import NAMES, TOKEN_BUCKETS, Kernels

AMD_SHARED_BYTES = lds_bytes("gfx90a")  # the least of any card
# For AMD, Triton builds these anew once the cache passes 2 GiB, as a real one nearly always does.
CACHE_NAMES = ("rope", "attention", "tree_attention")
LARGE_CACHE_BLOCKS = 2**13 + 1  # of 256 KiB; pages that are never touched take no memory
KV_CODES = INT8, FP8
# Between them, these take every path through the kernels that read weights. None is dense.
PACKINGS = {
    packing.name if packing else DENSE.name: packing
    for packing in (
        None,
        BYTES,
        NF4.packing(STRIP),
        replace(NIBBLES, group=128),
        replace(NIBBLES_WITH_ZEROS, group=128),
        replace(NIBBLES_WITH_ZEROS, group=32),
        FLOAT8,
        replace(FLOAT8, group=128),
    )
}


def check_device(
    device: str, dtypes: Sequence[torch.dtype] = (torch.float16,), large_cache: bool = False
) -> list[str]:
    """Run every kernel on `device`, and return what went wrong."""
    cases = Cases(device=torch.device(device))
    if device == "cpu":  # the interpreter is slow
        cases = replace(cases, heads=4, kv_heads=1, vocab_size=500)
    problems = []
    # Triton launches on the current card.
    with nullcontext() if device == "cpu" else torch.cuda.device(device):
        for dtype in dtypes:
            which = f" in {str(dtype).removeprefix('torch.')}" if len(dtypes) > 1 else ""
            for name, run in _runs(replace(cases, dtype=dtype), TOKEN_BUCKETS[:1], large_cache):
                try:
                    require_close(run(True), run(False), dtype)
                except Exception as error:
                    problems.append(f"{name}{which}: {summary(error)}")
    return problems


def check_target(target: str, dtypes: Sequence[torch.dtype] = (torch.float16,)) -> list[str]:
    """Compile every kernel for a card that need not be present, and return what went wrong."""
    from ayaserver.kernels.checking.offline import compiling_for

    problems = []
    with compiling_for(target) as compiled:
        for dtype in dtypes:
            cases = Cases(device=torch.device("cpu"), dtype=dtype)
            for name, run in _runs(cases, TOKEN_BUCKETS, large_cache=target.startswith("gfx")):
                compiled.clear()
                try:
                    run(True)
                except Exception as error:
                    return [f"{name} does not compile for {target}: {summary(error)}"]
                problems += [f"{name}: {excess}" for excess in amd_excesses(compiled)]
    return problems


def amd_excesses(compiled: Sequence) -> Iterator[str]:
    """What the compiler accepts in silence, although it fails or is slow on the card."""
    for kernel in {id(kernel): kernel for kernel in compiled if "amdgcn" in kernel.asm}.values():
        if kernel.metadata.shared > (lds := lds_bytes(kernel.metadata.target.arch)):
            yield f"needs {kernel.metadata.shared} bytes of shared memory, of {lds}"
        if spills := re.search(r"\.vgpr_spill_count:\s+([1-9]\d*)", kernel.asm["amdgcn"]):
            yield f"spills {spills[1]} registers"


def without_spills(problems: Sequence[str]) -> tuple[list[str], dict[str, int]]:
    """The faults, and each kernel's worst spill. One that spills is right, and is still used."""
    faults, spills = [], Counter[str]()
    for problem in problems:
        if spill := re.fullmatch(r"(\w+).*: spills (\d+) registers", problem):
            spills[spill[1]] = max(spills[spill[1]], int(spill[2]))
        else:
            faults.append(problem)
    return faults, spills


def _runs(
    cases: Cases, buckets: Sequence[int], large_cache: bool = False
) -> Iterator[tuple[str, Callable[[bool], list[Tensor]]]]:
    """Each kernel's case, as a function of whether to use Triton or the reference."""
    from ayaserver.kernels.matmul.configs import configs
    from ayaserver.kernels.matmul.float8 import Float8Config, float8_ways
    from ayaserver.kernels.target import target

    def kernel(cases: Cases, name: str, fast: bool) -> list[Tensor]:
        return run_case(name, Kernels.triton([name]) if fast else Kernels(), cases)

    def matmul(
        cases: Cases, config: Callable[..., Tensor], tokens: int, fast: bool
    ) -> list[Tensor]:
        return matmul_cases.matmul(cases, config if fast else Kernels().linear, tokens)

    def long_matmul(cases: Cases, config: Callable[..., Tensor], fast: bool) -> list[Tensor]:
        exact = partial(reference.float8_matmul, kind=target(cases.device).float8)
        return matmul_cases.long_matmul(
            cases, config if fast else Kernels(float8_matmul=exact).linear
        )

    for name in NAMES:
        yield name, partial(kernel, cases, name)
        if large_cache and name in CACHE_NAMES:
            large = replace(cases, cache_blocks=LARGE_CACHE_BLOCKS)
            yield f"{name} (a cache past 2 GiB)", partial(kernel, large, name)
        for codes in KV_CODES if name in CACHE_NAMES else ():
            coded = replace(
                cases, kv_codes=codes, cache_blocks=2 * LARGE_CACHE_BLOCKS * large_cache
            )
            yield f"{name} (an {codes.name} cache)", partial(kernel, coded, name)
    for quantization, packing in PACKINGS.items():
        cases = replace(cases, packing=packing)
        yield f"dequantize ({quantization})", partial(kernel, cases, "dequantize")
        for tokens in buckets if cases.dtype.itemsize == 2 else ():
            for config in configs(cases.matrix(64, 64), tokens):
                run = partial(matmul, cases, replace(config, splits=3), tokens - 3)
                yield f"matmul ({quantization}, {config})", run
        if is_float8(matrix := cases.matrix(128, 128)) and cases.dtype.itemsize == 2:
            for way in float8_ways(matrix, cases.dtype):
                if isinstance(way, Float8Config):
                    yield f"float8 ({quantization}, {way})", partial(long_matmul, cases, way)
