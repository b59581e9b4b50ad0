"""Past 2 GiB, Triton builds other kernels. Pages that are never touched take no memory."""

import re
from dataclasses import replace

import pytest
import torch

from ayaserver.kernels.attention.cases import move_in
from ayaserver.kernels.checking.compare import check_kernel, require_close
from ayaserver.kernels.suite import Kernels
from ayaserver.sizes import KV_BLOCK_TOKENS
from tests.amd.builds import in_turns
from tests.amd.executing import executing_for
from tests.amd.test_kernels import AYA
from tests.amd.test_matmuls import cases_for, first_config


def is_built_for_large(build, tensor):
    """Triton marks the pointers of all smaller tensors."""
    return "tt.pointer_range" not in re.search(rf"%{tensor}: [^%]*", build.asm["ttir"])[0]


@pytest.mark.parametrize(
    ("name", "build"),
    in_turns([("rope",), ("attention",)], each=4) + in_turns([("tree_attention",)], each=1),
    ids=str,
)
def test_the_end_of_a_cache_of_4_gib(name, build):
    cases = replace(AYA, dtype=build.dtype, cache_blocks=2**14 + 100)  # over 2**31 values
    with executing_for(build.card) as launched:
        check_kernel(name, Kernels.triton([name]), cases)
    assert is_built_for_large(launched[0], "cache")


@pytest.mark.parametrize("build", [build for (build,) in in_turns([()], each=2)], ids=str)
def test_draft_tokens_move_at_the_end_of_a_cache_of_4_gib(build):
    """The last head of the last layer starts past 2**31 values."""
    cache = torch.empty(2, 2, 2, 2**15 + 2**13, KV_BLOCK_TOKENS, 128, dtype=build.dtype)
    want = cache[..., :2, :, :].normal_().clone()
    move_in(want, Kernels().move)
    assert not torch.equal(cache[..., :2, :, :], want)
    with executing_for(build.card) as launched:
        move_in(cache, Kernels.triton(["move"]).move)
    assert torch.equal(cache[..., :2, :, :], want)
    assert is_built_for_large(launched[0], "cache")


@pytest.mark.parametrize("build", [build for (build,) in in_turns([()], each=2)], ids=str)
def test_the_end_of_a_matrix_of_4_gib(build):
    """As large as Aya-expanse 32B's embedding, and a little more."""
    torch.manual_seed(0)
    matrix = torch.empty(2**18 + 256, 8192, dtype=build.dtype)
    x, last_rows = torch.randn(1, 8192).to(build.dtype) / 16, matrix[-16:].normal_()
    with executing_for(build.card, last_only=True) as launched:
        got = first_config(cases_for("none", build))(x, matrix)[:, -16:]
    require_close([got], [x.float() @ last_rows.float().T], build.dtype)
    assert is_built_for_large(launched[-1], "weights")
    assert not is_built_for_large(launched[-1], "x")
