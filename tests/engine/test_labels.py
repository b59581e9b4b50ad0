import pytest
import torch
from transformers import AutoModelForCausalLM

from ayaserver.contract import Sampling
from tests.support.checkpoints import make_checkpoint
from tests.support.engine import DEVICE, generate, make_engine, random_prompt
from tests.support.simulated_gpu import SMALL

SHORT = ((5,), (6,), (5, 7), (5, 7, 9), (8, 8), (200, 3, 4, 5), (5, 7))


def scoring(labels, **more):
    return Sampling(max_tokens=0, labels=tuple(map(tuple, labels)), **more)


def assert_exact(folder, result, labels):
    model, prompt = AutoModelForCausalLM.from_pretrained(folder), result.prompt
    assert result.failure is None
    for label, score in zip(labels, result.label_logprobs, strict=True):
        with torch.no_grad():
            rows = model(torch.tensor([[*prompt, *label]])).logits[0, len(prompt) - 1 : -1]
        expected = rows.log_softmax(-1)[range(len(label)), list(label)].sum().item()
        assert score == pytest.approx(expected, abs=1e-3), (len(prompt), label)


def count_rows(engine):
    steps, forward = [], engine.runner.forward
    engine.runner.forward = lambda chunks: (
        steps.append(sum(c.num_tokens for c in chunks)) or forward(chunks)
    )
    return steps


@pytest.mark.parametrize("caching", [True, False])
def test_the_prompt_is_computed_once_and_all_labels_take_one_more_step(tiny, caching):
    engine = make_engine(tiny(), enable_prefix_caching=caching)
    steps, label_rows = count_rows(engine), sum(len(label) - 1 for label in SHORT)
    for length in (1, 63, 64, 65, 191):
        steps.clear()
        [result] = generate(engine, (random_prompt(length, length), scoring(SHORT)))
        assert steps == [length, label_rows]
        assert_exact(tiny(), result, SHORT)
    [again] = generate(engine, (result.prompt, scoring(SHORT)))
    assert (again.cached_tokens, steps[-2]) == ((128, 63) if caching else (0, 191))
    assert again.label_logprobs == pytest.approx(result.label_logprobs, abs=1e-4)
    assert engine.scheduler.kv.pool.free == engine.scheduler.kv.pool.size


@pytest.mark.parametrize("overlap", [False, True])
def test_long_labels_in_a_full_cache_among_urgent_neighbours(tiny, overlap):
    folder = tiny("cohere2")
    sizes = {"kv_cache_tokens": 256, "max_model_len": 256, "max_num_batched_tokens": 30}
    engine = make_engine(folder, **sizes)
    engine.overlap = overlap
    labels = [random_prompt(150, 1), *SHORT, random_prompt(70, 2)]
    urgent = (random_prompt(70, 3), Sampling(max_tokens=5, temperature=0, priority=-1))
    [alone] = generate(engine, urgent)
    jobs = (random_prompt(106), scoring(labels)), urgent, (random_prompt(9), scoring(SHORT)), urgent
    first, neighbour, second, _ = generate(engine, *jobs, steps_apart=6)
    assert engine.scheduler.counts.preemptions
    assert neighbour.tokens == alone.tokens
    assert_exact(folder, first, labels)
    assert_exact(folder, second, SHORT)
    assert engine.scheduler.kv.pool.free == engine.scheduler.kv.pool.size


def test_a_spoiled_prefix_is_computed_again_and_a_broken_model_is_reported(tiny):
    engine, job = make_engine(tiny()), (random_prompt(100), scoring(SHORT))
    generate(engine, job)
    with torch.inference_mode():
        engine.runner.decoder.kv_pools[DEVICE]._entries[0, :, :, 1] = torch.nan
        assert_exact(tiny(), generate(engine, job)[0], SHORT)
        engine.runner.decoder.norm.fill_(torch.nan)
    assert "not finite" in generate(engine, job)[0].failure


def test_branches_pass_through_the_kernels_and_graphs(tmp_path):
    make_checkpoint(tmp_path, **SMALL)
    engine = make_engine(tmp_path, simulated_gpu=True, max_num_seqs=4, max_model_len=128)
    neighbour = (random_prompt(3), Sampling(max_tokens=3))
    result, _ = generate(engine, (random_prompt(63), scoring(SHORT[1:5])), neighbour)
    assert_exact(tmp_path, result, SHORT[1:5])


def test_a_logits_budget_holds_for_labels(tiny):
    engine = make_engine(tiny())
    engine.scheduler.logits_budget, steps = 3, count_rows(engine)
    jobs = (random_prompt(1), Sampling(max_tokens=9)), (random_prompt(2), scoring(SHORT))
    assert_exact(tiny(), generate(engine, *jobs)[1], SHORT)
    assert max(steps) == 1 + 3
