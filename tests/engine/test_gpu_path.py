"""Triton's kernels, graphs and overlapped steps together, on a card or else on a simulated one."""

from collections import Counter

import pytest
import torch
from transformers import AutoModelForCausalLM

from ayaserver.contract import Sampling
from ayaserver.kernels.suite import NAMES, Kernels
from ayaserver.layers.linear.linear import PackedLinear
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.engine import DEVICE, errors_against, generate, make_engine, random_prompt
from tests.support.simulated_gpu import SMALL


def gpu_engine(folder, caplog, **options):
    engine = make_engine(folder, simulated_gpu=True, **options)
    kernels = engine.runner.decoder.kernels[DEVICE]
    left_out = [name for name in NAMES if getattr(kernels, name) is getattr(Kernels(), name)]
    assert left_out == ["lora"]  # which only a server with adapters needs
    assert engine.runner.model.recorder
    assert engine.overlap
    assert "more slowly" not in caplog.text
    return engine


def count_replays(engine):
    """Counts the replayed steps that have each trait."""
    seen, replay = Counter(), engine.runner.model.replay

    def counting(chunks):
        if replayed := replay(chunks):
            seen["padding"] += len(replayed.hidden) > sum(chunk.num_tokens for chunk in chunks)
            seen["a prompt"] += any(chunk.num_tokens > 1 for chunk in chunks)
            seen["an unread token"] += any(c.end > len(c.sequence.tokens) for c in chunks)
            seen["a new block"] += any(chunk.start == 64 for chunk in chunks)
        return replayed

    engine.runner.model.replay = counting
    return seen


def test_float32_matches_transformers(tmp_path, caplog):
    make_checkpoint(tmp_path, "cohere2", sliding_window=40, **SMALL)
    engine = gpu_engine(tmp_path, caplog, max_num_batched_tokens=40)
    seen = count_replays(engine)
    sampling = Sampling(max_tokens=4, seed=1, top_p=0.9, logprobs=3, prompt_logprobs=3)
    jobs = [(random_prompt(length, seed=length), sampling) for length in (63, 2)]
    for result in generate(engine, *jobs, steps_apart=2):
        expected = reference_logprobs(tmp_path, result.prompt + result.tokens)
        assert len(result.tokens) == 4
        assert errors_against(expected, result).max() < 1e-3
    assert len(+seen) == 4, seen


@pytest.mark.parametrize(
    ("family", "quantization"), [("granite", "none"), ("cohere", "int8"), ("llama", "nf4")]
)
def test_float16_matmuls_match_transformers(tmp_path, caplog, family, quantization):
    folder = make_checkpoint(tmp_path / "saved", family, torch.float16, **SMALL)
    engine = gpu_engine(folder, caplog, dtype="float16", quantization=quantization)
    decoder = engine.runner.decoder
    if DEVICE == "cpu":  # on a card, the timing decides
        decoder.kernels[DEVICE].dense = lambda *_: pytest.fail("torch's matmul was used")
    sampling = Sampling(max_tokens=3, temperature=0, logprobs=3, prompt_logprobs=3)
    (result,) = generate(engine, (random_prompt(6), sampling))

    # transformers gets the rounded weights, so that only the arithmetic differs.
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for destination in decoder.destinations:
        if isinstance(destination.linear, PackedLinear):
            rows = slice(destination.first_row, destination.first_row + destination.shape[0])
            model.get_parameter(destination.name).data.copy_(destination.target.read(rows))
    model.save_pretrained(tmp_path / "rounded")
    expected = reference_logprobs(tmp_path / "rounded", result.prompt + result.tokens)
    assert errors_against(expected, result).max() < 0.02
