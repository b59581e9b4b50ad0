"""Short steps beside streams, their timing at the start, and short prompts beside long ones."""

from types import SimpleNamespace

import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.engine.starting import step_sizes
from ayaserver.engine.starting.trials import Trials
from tests.support.engine import generate, make_engine, random_prompt
from tests.support.scheduling import PATIENCE_STEPS, Bench

TRIALS = Trials(frozenset(), lambda trial: None)


def test_steps_are_short_only_while_someone_decodes():
    bench = Bench(slots=8, budget=256, short=32)
    bench.add(length=2000)
    assert bench.step() == 256
    stream = bench.add(max_tokens=3)
    assert [bench.step() for _ in range(4)] == [256, 32, 32, 256]
    assert stream.ended


@pytest.mark.parametrize(
    ("budget", "short", "tokens"), [(256, 32, 46), (40, 32, 40), (40, None, 40)]
)
def test_prompts_keep_half_of_a_short_step_within_the_limit(budget, short, tokens):
    bench = Bench(slots=32, budget=budget, short=short)
    bench.add(30, length=1)
    bench.step()
    bench.add(length=2000)
    assert bench.step() == tokens


@pytest.mark.parametrize(
    ("milliseconds", "limit", "timed", "chosen"),
    [
        pytest.param([8.5, 12.8, 23.8, 46.1], 8192, 4, 1024, id="8B"),
        pytest.param([8.6, 12.9, 24.2, 47.6], 8192, 4, 1024, id="8B, another start"),
        pytest.param([8.6, 30.0, 24.2, 47.6], 8192, 4, 1024, id="8B, with a pause of the host"),
        pytest.param([7.8, 8.8, 14.8, 27.8], 8192, 4, 2048, id="8B in FP8"),
        pytest.param([28.4, 51.9, 98.3, 194], 8192, 3, 1024, id="32B"),
        pytest.param([32.2, 59.8, 114.7, 210], 8192, 3, 512, id="32B in int8"),
        pytest.param([100, 195, 380, 760], 8192, 2, 256, id="a slow card"),
        pytest.param([25, 25, 25, 25], 1500, 3, 1024, id="a limit"),
        pytest.param([], 200, 0, 200, id="a low limit"),
    ],
)
def test_the_shortest_efficient_step_is_chosen(monkeypatch, milliseconds, limit, timed, chosen):
    took = dict(zip(step_sizes.SIZES, milliseconds, strict=False))
    monkeypatch.setattr(step_sizes, "_step", lambda runner, plan, tokens: tokens)
    monkeypatch.setattr(step_sizes, "_seconds", lambda runner, tokens: took[tokens] / 1e3)
    budget = step_sizes.timed_budget(None, SimpleNamespace(max_num_batched_tokens=limit), TRIALS)
    assert (len(budget.seconds), budget.short, budget.most) == (timed, chosen, limit)


def test_timed_steps_run_in_the_smallest_engine_and_leave_no_trace(tiny, monkeypatch):
    monkeypatch.setattr(step_sizes, "TIMINGS", 1)
    limits = {"max_num_seqs": 2, "max_model_len": 100, "kv_cache_tokens": 128}
    engine, plan = (
        make_engine(tiny(), **limits),
        SimpleNamespace(max_num_batched_tokens=256, **limits),
    )
    job = random_prompt(50), Sampling(max_tokens=5, seed=1)
    (before,) = generate(engine, job)
    assert sum(chunk.num_tokens for chunk in step_sizes._step(engine.runner, plan, 256)) == 256
    with torch.inference_mode():
        assert step_sizes.timed_budget(engine.runner, plan, TRIALS).seconds[256] > 0
    assert generate(engine, job)[0].tokens == before.tokens


@pytest.mark.parametrize("flag", [None, 300])
def test_a_card_is_timed_unless_the_step_is_given(tiny, flag):
    engine = make_engine(
        tiny(), simulated_gpu=True, enforce_eager=True, max_num_batched_tokens=flag
    )
    assert bool(engine.scheduler.token_budget.seconds) == (flag is None)


@pytest.mark.parametrize("streams", [0, 1])
@pytest.mark.parametrize("articles", [1, 4])
def test_a_short_prompt_overtakes_long_ones(streams, articles):
    bench = Bench(slots=8, budget=256, short=64)
    bench.add(streams)
    bench.add(articles, length=2000)
    bench.step(2)
    short, less_urgent = bench.add(length=50), bench.add(length=5, priority=1)
    bench.step(1 + streams)
    assert short.generated and not less_urgent.computed


def test_urgent_prompts_overtake_a_long_one_that_is_boosted():
    bench = Bench(slots=8, blocks=50_000)
    long = bench.add(length=100_000, priority=1)
    bench.add(length=64 * (PATIENCE_STEPS + 50), max_tokens=1)
    bench.step(PATIENCE_STEPS + 200)
    assert bench.scheduler.policy.boosted is long
    chat, before = bench.add(length=20), long.computed
    bench.step()
    assert chat.generated and long.computed >= before + 32


def test_the_next_turn_of_a_long_chat_counts_as_short():
    bench = Bench(slots=8)
    bench.add(prompt=[0] * 2000, max_tokens=1)
    bench.step(40)
    bench.add(length=1000)
    turn = bench.add(prompt=[0] * 2020)
    bench.step()
    assert turn.generated


def test_a_flood_of_short_prompts_takes_half_of_the_steps_and_no_long_ones_turn():
    bench = Bench(slots=8)
    first, second = (bench.add(length=640, max_tokens=1) for _ in range(2))
    bench.add(500, length=10, max_tokens=1)
    bench.step(20)
    assert first.ended and not second.ended
    bench.step(20)
    assert second.ended


def test_like_prompts_are_read_one_after_the_other():
    bench = Bench(slots=8)
    prompts = [bench.add(length=length, max_tokens=1) for length in (640, 640, 384, 640)]
    for done, steps in enumerate((10, 10, 6, 10), 1):
        bench.step(steps)
        assert [each.ended for each in prompts] == [True] * done + [False] * (4 - done)


def test_a_short_prompt_waits_for_the_prefix_that_it_shares_and_no_longer():
    bench, shared = Bench(slots=8), [0] * 320
    long = bench.add(prompt=shared + [1] * 2000)
    short, twin = bench.add(prompt=[*shared, 2]), bench.add(prompt=long.tokens)
    bench.step(6)
    assert (short.cached_tokens, short.generated) == (320, 1)
    bench.step(40)
    assert twin.cached_tokens == 2316


def test_results_do_not_depend_on_the_step_size(tiny):
    engine = make_engine(tiny(), enable_prefix_caching=False)
    sampling = Sampling(max_tokens=8, seed=1, logprobs=0, prompt_logprobs=0)
    jobs = [(random_prompt(length, seed=length), sampling) for length in (5, 200, 20, 130, 65)]

    def scores(result):
        return [entry.chosen for entry in result.prompt_logprobs + result.logprobs]

    plain = [generate(engine, job)[0] for job in jobs]
    engine.scheduler.logits_budget = None
    for most, short in ((7, 7), (64, 64), (100, 16), (512, 33), (512, 128)):
        engine.scheduler.token_budget = TokenBudget(most, {short: 1.0})
        engine.overlap = not engine.overlap
        for ours, expected in zip(generate(engine, *jobs, steps_apart=1), plain, strict=True):
            assert ours.tokens == expected.tokens
            assert scores(ours) == pytest.approx(scores(expected), abs=1e-4)
