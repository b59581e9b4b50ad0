"""The attention kernels' AMD builds for 8-bit caches: their results, and what decoding costs."""

from dataclasses import replace

import pytest

from ayaserver.formats.kv import KV_CODES
from ayaserver.hardware.cards import SPECS
from ayaserver.kernels.checking.survey import CACHE_NAMES, LARGE_CACHE_BLOCKS
from benchmarks.amd.attention import decode_cost
from tests.amd.builds import BUILDS, in_turns
from tests.amd.test_kernels import AYA, check

KINDS = ("int8", "fp8")
# As in any real cache, the words pass 2 GiB. Two KV heads are fewer programs to execute.
LARGE = replace(AYA, heads=8, kv_heads=2, cache_blocks=8 * LARGE_CACHE_BLOCKS)


@pytest.mark.parametrize(
    ("name", "kind", "build"),
    in_turns([(name, kind) for name in (*CACHE_NAMES, "move") for kind in KINDS], each=1),
    ids=str,
)
def test_kernel_matches_reference(name, kind, build):
    check(name, replace(LARGE, kv_codes=KV_CODES[kind]), build)


@pytest.mark.parametrize(
    "build", [b for b in BUILDS if (b.card, b.precision) == ("gfx90a", "bfloat16")], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
def test_decoding_leaves_an_mi210_bound_by_memory(kind, build):
    worst, _ = decode_cost(build.card, build.dtype, KV_CODES[kind]).shares(SPECS["mi210"])
    assert worst == 1
