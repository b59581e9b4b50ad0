"""Biases and norms of heads, through the kernels and `quantize`. test_exactness.py has the rest."""

from dataclasses import replace

import pytest
import torch

from ayaserver.__main__ import main
from ayaserver.contract import Sampling
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import check_kernel
from ayaserver.kernels.suite import Kernels
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.engine import DEVICE, errors_against, generate, make_engine, random_prompt

JOB = random_prompt(40), Sampling(max_tokens=4, seed=1, logprobs=3, prompt_logprobs=3)
VARIANTS = [
    ("cohere", {"use_qk_norm": True, "attention_bias": True}),
    ("llama", {"attention_bias": True, "mlp_bias": True}),
]


@pytest.mark.parametrize(("family", "keys"), VARIANTS)
def test_agrees_with_transformers(tmp_path, family, keys):
    (result,) = generate(make_engine(make_checkpoint(tmp_path, family, **keys)), JOB)
    expected = reference_logprobs(tmp_path, result.prompt + result.tokens)
    assert errors_against(expected, result).max() < 1e-3


@pytest.mark.parametrize(("family", "keys"), VARIANTS)
def test_quantize_keeps_them(tmp_path, family, keys):
    source, saved = make_checkpoint(tmp_path / "source", family, **keys), tmp_path / "saved"
    flags = f"--model_dir={source}", f"--output_dir={saved}", "--quantization=int8"
    assert not main(["quantize", *flags, "--dtype=float32"])
    (result,) = generate(make_engine(saved), JOB)
    assert result.logprobs == generate(make_engine(source, quantization="int8"), JOB)[0].logprobs
    expected = reference_logprobs(source, result.prompt + result.tokens)
    assert errors_against(expected, result).mean() < 0.05


@pytest.mark.parametrize(("head_norm", "cohere"), [("own", True), ("shared", False)])
def test_the_rope_kernel_normalizes_heads(head_norm, cohere):
    cases = Cases(device=torch.device(DEVICE), heads=6, kv_heads=2, head_dim=40)
    cases = replace(cases, head_norm=head_norm, centered_norm=cohere, rope_interleaved=cohere)
    check_kernel("rope", Kernels.triton(["rope"]), cases)
