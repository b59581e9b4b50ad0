"""Steps with a prefill give the same results when all but their attention is replayed."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.engine.starting import selfcheck
from tests.support.adapters import make_adapter, merged
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.engine import DEVICE, errors_against, generate, make_engine, random_prompt
from tests.support.simulated_gpu import SMALL, Rerun


def engine_with_pieces(folder, **options):
    engine = make_engine(folder, max_num_batched_tokens=384, **options)
    if DEVICE == "cpu":
        plan = SimpleNamespace(max_model_len=512, kv_cache_tokens=2048)
        with torch.inference_mode():
            pieces = selfcheck._checked_pieces(engine.runner, plan, Rerun(False), (256, 384))
        engine.runner.model.piecewise = pieces
    return engine


@pytest.mark.parametrize("family", ["cohere", "llama"])
def test_padded_steps_with_decodes_and_adapters_are_exact(tmp_path, family):
    base = make_checkpoint(tmp_path / "base", family, **SMALL)
    adapter = make_adapter(base, tmp_path / "adapter", 0)
    engine = engine_with_pieces(base, lora_modules=(("tuned", str(adapter)),))
    pieces, sizes = engine.runner.model.piecewise, []
    pieces.replay = lambda *step, replay=pieces.replay: sizes.append(len(step[1])) or replay(*step)
    sampling = partial(Sampling, max_tokens=8, logprobs=2)
    jobs = [
        (random_prompt(length, length), sampling(prompt_logprobs=n, adapter=name))
        for length, n, name in ((300, None, "tuned"), (140, 2, ""), (200, None, "tuned"))
    ]
    results = generate(engine, *jobs, steps_apart=1)
    for (_, asked), result in zip(jobs, results, strict=True):
        folder = merged(adapter) if asked.adapter else base
        expected = reference_logprobs(folder, result.prompt + result.tokens)
        assert errors_against(expected, result).max() < 1e-3
    assert sizes == [300, 141, 202]
