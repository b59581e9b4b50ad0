"""An MI200's matrix cores read float16 values under 2**-14 as zero. None may matter."""

from dataclasses import replace

import pytest
import torch

from ayaserver.kernels.attention import reference
from ayaserver.kernels.attention.paged import attention
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.checking.compare import require_close
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.suite import Kernels
from ayaserver.sizes import KV_BLOCK_TOKENS
from tests.amd.builds import BUILDS
from tests.amd.executing import executing_for
from tests.amd.test_matmuls import cases_for, first_config

MI200 = [build for build in BUILDS if (build.card, build.precision) == ("gfx90a", "float16")]


@pytest.mark.parametrize("build", MI200, ids=str)
@pytest.mark.parametrize("rows", [1, 2], ids=["decoding", "prompt"])
def test_attention_keeps_the_small_weights_beside_a_sink(rows, build):
    """The first token's score is 11 above the others, which together still weigh a twentieth."""
    torch.manual_seed(0)
    tokens, heads = 2048, 8
    queries, cache = (
        torch.zeros(rows, 4 * heads, 128),
        torch.randn(2, heads, 32, KV_BLOCK_TOKENS, 128),
    )
    queries[..., 0], cache[0, :, 0, 0, 0] = 1, 11
    cache[1] += torch.randn(128)  # values share a direction, and a sink's own is small
    cache[1, :, 0, 0] *= 0.1
    positions, tables = torch.arange(tokens - rows, tokens).int(), torch.arange(32).int()[None]
    batch = Batch(positions, positions, torch.tensor([0, rows]).int(), tables, [rows], [tokens])
    queries, cache = queries.half(), cache.half()
    with executing_for(build.card):
        got = attention(queries, cache, batch, 1.0, None)
    want = reference.attention(queries.float(), cache.float(), batch, 1.0, None)
    require_close([got], [want], torch.float16)


@pytest.mark.parametrize("build", MI200[:1], ids=str)
@pytest.mark.parametrize("packing", PACKINGS)
def test_matmuls_keep_small_inputs_and_scales(packing, build):
    torch.manual_seed(0)
    cases, x = cases_for(packing, build), torch.randn(5, 832)
    with executing_for(build.card):
        matrix, matmul = cases.matrix(208, 832), first_config(cases)
        pairs = [(x * 2**-14, matrix)]
        if cases.packing:  # a power of two leaves a scale's zero point as it is
            pairs.append((x, replace(matrix, scales=matrix.scales * 2**-14)))
        for inputs, weights in pairs:
            want = Kernels().linear(
                inputs.half().float(), Kernels().dense(weights, torch.float32).float()
            )
            require_close([matmul(inputs.half(), weights)], [want], torch.float16)
