"""The choice of matmuls at the start, with the interpreter in the card's place."""

import pytest
import torch

from ayaserver.engine.starting import matmuls
from ayaserver.engine.starting.device_kernels import DeviceKernels
from ayaserver.engine.starting.matmuls import MatmulChoice
from ayaserver.engine.starting.trials import Trials
from ayaserver.formats.packing import FLOAT8
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.matmul import reference
from ayaserver.kernels.suite import TILED_BUCKETS, TOKEN_BUCKETS, Kernels, matmul_key
from tests.support.planning import AYA_8B, describe, plan_for
from tests.support.simulated_gpu import Untimed, simulation

CPU = torch.device("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")
@pytest.mark.parametrize(
    ("wrong", "used"),
    [((), {"vendor"}), (("vendor",), {"portable"}), (("vendor", "portable"), set())],
)
def test_the_portable_matmul_is_tried_before_torchs(monkeypatch, wrong, used):
    def matmul(tuner, matrices, rows, gated, options):
        def config(x, matrix, gated):
            return Kernels().linear(x, matrix) * (1 + (config.kind in wrong))

        config.kind = "portable" if options[0].portable else "vendor"
        return config

    monkeypatch.setattr(Untimed, "matmul", matmul)
    groups = [([Cases(device=CPU, quantization="nf4").matrix(64, 128)], False)]
    with simulation(checks=True):
        attempt = Trials(frozenset(), lambda name: None).attempt
        chosen = MatmulChoice(Kernels(), torch.float16, CPU, attempt).choose(groups, False)
    assert {config.kind for config in chosen.values()} == used


@pytest.mark.parametrize(("tokens", "is_large"), [(8192, False), (32768, True), (1_000_000, True)])
def test_the_checks_cache_passes_2_gib_when_the_real_one_does(tokens, is_large):
    plan = plan_for(AYA_8B, "mi300x", kv_cache_tokens=tokens)
    assert (plan.devices[0].kv_cache_bytes >= 2**31) == is_large
    cases = DeviceKernels("cuda:0", describe(AYA_8B).architecture, plan, None, {}, 0)._cases
    assert cases.cache_blocks >= tokens // 64
    assert (cases.cache_blocks * 2 * 8 * 64 * 128 * 2 >= 2**31) == is_large


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")
@pytest.mark.parametrize(
    ("is_right", "short"), [(True, [16, 32]), (False, [*TOKEN_BUCKETS, *TILED_BUCKETS])]
)
def test_steps_of_over_32_rows_multiply_in_fp8_if_that_is_right(monkeypatch, is_right, short):
    def in_float8(x, matrix, gated):
        return reference.float8_matmul(x, matrix) * (2 - is_right)

    def check(matmul, *rest, real=matmuls._check_matmul):
        return real(matmul, *rest) if matmul is in_float8 else None

    monkeypatch.setattr(matmuls, "float8_ways", lambda matrix, dtype: [in_float8])
    monkeypatch.setattr(Untimed, "fastest", lambda *given: given[-1][0], raising=False)
    matrix = Cases(device=CPU, packing=FLOAT8).matrix(64, 128)
    with simulation(checks=True), monkeypatch.context() as patch:
        patch.setattr(matmuls, "_check_matmul", check)
        attempt = Trials(frozenset(), lambda name: None).attempt
        choice = MatmulChoice(Kernels(), torch.float16, CPU, attempt)
        chosen = choice.choose([([matrix], False)], False)
    assert [way.inputs for way in chosen.values() if way is not in_float8] == short
    assert (chosen[matmul_key(33, matrix, False)] is in_float8) == is_right
    assert (matmul_key(TILED_BUCKETS[-1] + 1, matrix, False) in chosen) == is_right
