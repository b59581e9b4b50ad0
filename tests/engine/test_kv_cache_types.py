"""An 8-bit KV cache loses little, and no other feature changes what it gives."""

import pytest
import torch
from msgspec.structs import replace

from ayaserver.contract import Sampling
from ayaserver.formats.kv import FP8, INT8
from ayaserver.kernels.attention.cache import CodedCache, tensors_of
from tests.support.adapters import make_adapter, merged
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.engine import DEVICE, errors_against, generate, make_engine, random_prompt
from tests.support.planning import plan_for
from tests.support.simulated_gpu import SMALL

SCORED = Sampling(max_tokens=12, seed=1, logprobs=3, prompt_logprobs=3)
MOST_LOSS = {"int8": 0.01, "fp8": 0.06}  # of a log-probability, on average
# Rounding errors in float32 move a few values to a neighbouring code.
SAME = {"int8": 5e-3, "fp8": 3e-2}
kinds = pytest.mark.parametrize("kind", MOST_LOSS)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("small"), "cohere2", sliding_window=40, **SMALL)


def mean_error(folder, result):
    return errors_against(reference_logprobs(folder, result.prompt + result.tokens), result).mean()


def chosen(result):
    return [entry.chosen for entry in result.logprobs]


@kinds
def test_it_loses_a_little_and_takes_the_planned_bytes(small, kind):
    engine = make_engine(small, kv_cache_dtype=kind)
    (result,) = generate(engine, (random_prompt(90), SCORED))
    assert 1e-5 < mean_error(small, result) < MOST_LOSS[kind]
    held = sum(each.nbytes for each in tensors_of(engine.runner.decoder.kv_pools[DEVICE]._entries))
    plan = plan_for(small, dtype="float32", kv_cache_dtype=kind, kv_cache_tokens=2048)
    assert held == plan.devices[0].kv_bytes_per_token * (2048 + 64)


@kinds
def test_reuse_speculation_and_labels_agree_with_plain_decoding(small, kind):
    prompt, sampling = random_prompt(100), replace(SCORED, prompt_logprobs=None)
    (plain,) = generate(make_engine(small, kv_cache_dtype=kind), (prompt, sampling))
    engine = make_engine(small, kv_cache_dtype=kind, speculation="8")
    # A decoy goes first, so that accepted draft tokens must be moved.
    prediction = (*plain.tokens, *prompt[-6:], plain.tokens[0], 299)
    for cached in (0, 64):
        (found,) = generate(engine, (prompt, replace(sampling, prediction=prediction)))
        assert (found.tokens, found.cached_tokens) == (plain.tokens, cached)
        assert chosen(found) == pytest.approx(chosen(plain), abs=SAME[kind])
    assert engine.stats({}).accepted_tokens
    labels = (5, 6), tuple(plain.tokens[:3])  # the second reads a copy of the prompt's last block
    (scored,) = generate(engine, (prompt, Sampling(max_tokens=0, labels=labels)))
    assert scored.label_logprobs[1] == pytest.approx(sum(chosen(plain)[:3]), abs=SAME[kind])


def test_through_the_kernels_and_graphs_with_an_adapter(small, tmp_path, caplog):
    kind = "int8"
    modules = (("a", str(adapter := make_adapter(small, tmp_path / "a"))),)
    engine = make_engine(small, simulated_gpu=True, kv_cache_dtype=kind, lora_modules=modules)
    assert engine.runner.model.recorder and "more slowly" not in caplog.text
    (result,) = generate(engine, (random_prompt(50), replace(SCORED, max_tokens=2, adapter="a")))
    assert mean_error(merged(adapter), result) < MOST_LOSS[kind]


@kinds
def test_a_value_that_is_not_finite_fails_its_request(small, kind):
    engine = make_engine(small, simulated_gpu=True, kv_cache_dtype=kind)
    with torch.inference_mode():
        engine.runner.decoder.layers[-1].attention.qkv_proj.parts[0].matrix[-1] = torch.nan
    assert "not finite" in generate(engine, ([1, 2], Sampling(max_tokens=1)))[0].failure


@pytest.mark.parametrize("codes", [INT8, FP8], ids=str)
def test_each_code_comes_back_exactly_in_either_half(codes):
    every = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn).float().nan_to_num(0)
    values = every if codes == FP8 else torch.arange(-127.0, 129).clamp(max=127)
    heads = torch.stack((values, values.flip(0))) * 0.25
    assert torch.equal(CodedCache.of(codes, heads).to(torch.float32), heads)
