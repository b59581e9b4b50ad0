"""Whole steps of a tiny Cohere model, with every kernel's AMD build, against transformers."""

from unittest import mock

import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.kernels.suite import NAMES, Kernels
from ayaserver.layers.linear.linear import PackedLinear
from tests.amd.builds import in_turns
from tests.amd.executing import executing_for
from tests.support.engine import (
    errors_against,
    generate,
    make_engine,
    needs_interpreter,
    random_prompt,
)
from tests.support.simulated_gpu import Untimed

pytestmark = needs_interpreter


def first_option(tuner, matrices, rows, gated, options):
    return options[0]


@pytest.fixture
def folder(tiny):
    return tiny("cohere")


@pytest.mark.parametrize(
    ("quantization", "build"), in_turns(zip(["nf4", "none", "int8"]), each=1), ids=str
)
def test_a_prompt_and_a_decode_step_match_transformers(folder, quantization, build):
    from transformers import AutoModelForCausalLM

    sampling = Sampling(max_tokens=2, seed=1, top_p=0.9, logprobs=5, prompt_logprobs=5)
    with executing_for(build.card) as launched, mock.patch.object(Untimed, "matmul", first_option):
        options = {"dtype": build.precision, "quantization": quantization}
        engine = make_engine(folder, simulated_gpu=True, **options)
        kernels = engine.runner.decoder.kernels["cpu"]
        kernels.dense = mock.Mock(side_effect=AssertionError("torch's matmul was used"))
        (result,) = generate(engine, (random_prompt(9), sampling))
    assert [n for n in NAMES if getattr(kernels, n) is getattr(Kernels(), n)] == ["lora"]  # unused
    assert not result.failure, result.failure
    assert len(result.tokens) == 2
    assert {"_add_norm", "_rope", "_attend", "_matmul", "_race"} <= {k.name for k in launched}

    # transformers gets the rounded weights, so that only the arithmetic differs.
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for destination in engine.runner.decoder.destinations:
        if isinstance(destination.linear, PackedLinear):
            rows = slice(destination.first_row, destination.first_row + destination.shape[0])
            model.get_parameter(destination.name).data.copy_(destination.target.read(rows))
    with torch.no_grad():
        expected = model(torch.tensor([result.prompt + result.tokens])).logits[0].log_softmax(-1)
    error = errors_against(expected, result).max()
    assert error < 12 * torch.finfo(build.dtype).eps, f"a log-probability is {error:.3f} off"
