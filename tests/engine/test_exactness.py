import logging

import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.kernels.attention import reference
from tests.support.checkpoints import FAMILIES, make_checkpoint, reference_logprobs
from tests.support.engine import (
    DEVICE,
    errors_against,
    generate,
    make_engine,
    needs_gpu,
    random_prompt,
)

SCORED = Sampling(max_tokens=12, seed=1, logprobs=3, prompt_logprobs=3)
UNSCORED = Sampling(max_tokens=12, seed=1, logprobs=3)


@pytest.fixture(autouse=True)
def no_fast_path_fails(caplog):
    yield
    records = caplog.get_records("call")
    assert not [r.getMessage() for r in records if "more slowly" in r.getMessage()]
    assert not [r.getMessage() for r in records if r.levelno >= logging.ERROR]


def assert_exact(folder, results):
    for result in results:
        expected = reference_logprobs(folder, result.prompt + result.tokens)
        assert errors_against(expected, result).max() < 1e-3


@pytest.mark.parametrize("family", FAMILIES)
def test_alone_mixed_with_prefix_hits_and_under_preemption(tiny, family):
    folder = tiny(family)
    engine = make_engine(folder, kv_cache_tokens=384, max_model_len=384, max_num_batched_tokens=90)
    long = random_prompt(187)
    assert_exact(folder, generate(engine, (long, SCORED)))

    hits = generate(engine, (long, UNSCORED), (long[:128], UNSCORED), ([*long[:70], 5], UNSCORED))
    assert [hit.cached_tokens for hit in hits] == [128, 64, 64]
    assert_exact(folder, hits)

    before = engine.scheduler.counts.preemptions
    longer = Sampling(max_tokens=80, seed=2, logprobs=3, prompt_logprobs=3)
    jobs = [(random_prompt(length, seed=length), longer) for length in (63, 1, 120, 64, 65)]
    assert_exact(folder, generate(engine, *jobs, steps_apart=1))
    assert engine.scheduler.counts.preemptions > before
    assert engine.scheduler.kv.pool.free == engine.scheduler.kv.pool.size


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 2.0},
        {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128},
    ],
)
def test_odd_sizes_and_scaled_rope(tmp_path, rope):
    sizes = {"hidden_size": 120, "intermediate_size": 200, "head_dim": 40, "num_attention_heads": 3}
    rope = rope | {"rope_theta": 1e4}
    make_checkpoint(tmp_path, "llama", num_key_value_heads=1, rope_parameters=rope, **sizes)
    assert_exact(tmp_path, generate(make_engine(tmp_path), (random_prompt(140), SCORED)))


def test_reading_a_step_late_changes_nothing(tiny):
    """A GPU's engine launches a step before it reads the last. That logic is the same on a CPU."""
    engine = make_engine(tiny(), kv_cache_tokens=256, max_model_len=256, max_num_batched_tokens=50)
    sampling = Sampling(
        max_tokens=70, seed=3, stop_token_ids=tuple(range(0, 300, 15)), frequency_penalty=1
    )
    jobs = [(random_prompt(length, seed=length), sampling) for length in (60, 3, 62, 110, 58)]
    jobs.append((random_prompt(5), Sampling(max_tokens=80, seed=4)))
    runs = []
    for engine.overlap in (False, True):
        runs.append([(r.tokens, r.finish_reason) for r in generate(engine, *jobs, steps_apart=2)])
    assert runs[0] == runs[1]
    assert {reason for _, reason in runs[0]} == {"stop", "length"}


@needs_gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_16_bit_error_is_at_most_twice_transformers(tiny, family, dtype):
    folder = tiny(family)
    engine = make_engine(folder, dtype=dtype, max_num_batched_tokens=150)
    assert engine.runner.model.recorder
    assert engine.runner.decoder.kernels[DEVICE].attention is not reference.attention
    sampling = Sampling(max_tokens=40, seed=1, logprobs=5, prompt_logprobs=5)
    jobs = [(random_prompt(length, seed=length), sampling) for length in (5, 200, 60)]
    ours, theirs = [], []
    for result in generate(engine, *jobs, steps_apart=3):
        sequence = result.prompt + result.tokens
        exact = reference_logprobs(folder, sequence)
        rounded = reference_logprobs(folder, sequence, getattr(torch, dtype), DEVICE)
        ours.append(errors_against(exact, result))
        reported = result.prompt_logprobs + result.logprobs
        tokens = torch.tensor(
            [[t, *dict(e.top)] for t, e in zip(sequence[1:], reported, strict=True)]
        )
        theirs.append((rounded - exact)[:-1].gather(1, tokens).abs().flatten())
    ours, theirs = torch.cat(ours), torch.cat(theirs)
    print(f"{family} {dtype}: {ours.norm() / theirs.norm():.2f} of transformers' error")
    assert ours.norm() <= 2 * theirs.norm()
    assert ours.max() <= 2 * theirs.max()


@needs_gpu
@pytest.mark.parametrize("family", ["cohere", "llama"])
@pytest.mark.parametrize("on_cpu", ["model.layers.0", "model.layers.1", "model.norm", "others"])
def test_a_model_split_between_cpu_and_gpu(tiny, family, on_cpu):
    device_map = f'{{"": 0, "{on_cpu}": "cpu"}}'
    if on_cpu == "others":
        device_map = '{"": "cpu", "model.layers.1": 0}'
    engine = make_engine(tiny(family), device_map=device_map)
    assert set(engine.runner.decoder.kernels) == {"cpu", "cuda:0"}
    assert_exact(tiny(family), generate(engine, (random_prompt(90), SCORED), ([7], SCORED)))
