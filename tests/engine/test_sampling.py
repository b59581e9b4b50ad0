import itertools
import json
from contextlib import closing

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.grammars.pool import Pool
from ayaserver.grammars.wire import Source
from tests.support.checkpoints import reference_logprobs
from tests.support.engine import generate, make_engine, random_prompt


@pytest.fixture(scope="module")
def engine(tiny):
    return make_engine(tiny("llama"))


def test_a_seed_gives_the_same_tokens_in_any_company(engine):
    job = random_prompt(9), Sampling(max_tokens=30, seed=7, top_p=0.9, temperature=1.3)
    others = [(random_prompt(20, seed=n), Sampling(max_tokens=9 * n, top_k=n)) for n in range(1, 5)]
    (alone,) = generate(engine, job)
    assert generate(engine, *others[:2], job, *others[2:], steps_apart=1)[2].tokens == alone.tokens
    assert len(set(alone.tokens)) > 15
    unseeded = generate(engine, *[(job[0], Sampling(max_tokens=30))] * 2)
    assert unseeded[0].tokens != unseeded[1].tokens


@pytest.mark.parametrize(
    ("limits", "kept"), [({"top_k": 4}, 4), ({"top_p": 0.85}, 3), ({"min_p": 0.25}, 2)], ids=str
)
def test_tokens_are_drawn_as_often_as_their_odds_say(engine, tiny, limits, kept):
    prompt, tokens, odds = [1, 7], [40, 9, 299, 120, 5], torch.tensor([0.6, 0.2, 0.1, 0.06, 0.04])
    wanted = 0.3 * odds.log() + 30 - reference_logprobs(tiny("llama"), prompt)[-1, tokens]
    options = {"temperature": 0.3, "logit_bias": dict(zip(tokens, wanted.tolist(), strict=True))}
    jobs = [(prompt, Sampling(max_tokens=1, seed=n, **options, **limits)) for n in range(200)]
    drawn = [result.tokens[0] for result in generate(engine, *jobs)]
    assert set(drawn) == set(tokens[:kept])
    counts = torch.tensor([drawn.count(token) for token in tokens[:kept]])
    expected = len(jobs) * odds[:kept] / odds[:kept].sum()
    assert ((counts - expected) ** 2 / expected).sum() < 18  # chi-squared


def test_each_position_draws_new_numbers(engine):
    (result,) = generate(engine, ([1], Sampling(max_tokens=20, temperature=1e4, seed=0)))
    assert len(set(result.tokens)) > 15


def test_penalties_and_bias_follow_their_definitions(engine, tiny):
    prompt, bias = random_prompt(40), {11: 6.0, 12: 5.0}
    penalties = {"presence_penalty": 0.3, "frequency_penalty": 0.8}
    sampling = Sampling(max_tokens=25, temperature=0, logit_bias=bias, **penalties)
    (result,) = generate(engine, (prompt, sampling))
    scores = reference_logprobs(tiny("llama"), prompt + result.tokens)[len(prompt) - 1 : -1]
    counts = torch.zeros(300)
    for row, token in zip(scores, result.tokens, strict=True):
        row[list(bias)] += torch.tensor(list(bias.values()))
        assert token == (row - 0.3 * (counts > 0) - 0.8 * counts).argmax()
        counts[token] += 1
    assert counts[11] > 1 and len(counts.nonzero()) > 3


def test_a_strong_repetition_penalty_avoids_the_prompt_and_the_output(engine):
    prompt = random_prompt(60)
    sampling = Sampling(max_tokens=30, temperature=0, repetition_penalty=1e300)
    (result,) = generate(engine, (prompt, sampling))
    assert len(set(result.tokens) - set(prompt)) == 30


def test_min_tokens_holds_back_a_stop_token(engine):
    sampling = Sampling(max_tokens=9, min_tokens=4, stop_token_ids=(5,), logit_bias={5: 100.0})
    (result,) = generate(engine, ([1], sampling))
    assert (result.tokens.index(5), len(result.tokens), result.finish_reason) == (4, 5, "stop")


def test_a_prompt_of_the_whole_context_is_scored(engine):
    (result,) = generate(engine, (random_prompt(512), Sampling(max_tokens=0, prompt_logprobs=0)))
    assert (result.tokens, len(result.prompt_logprobs), result.finish_reason) == ([], 511, "length")


def test_a_schema_is_followed(engine, tiny):
    fields = {"ok": {"type": "boolean"}, "kind": {"enum": ["é", "猫"]}}
    schema = {"properties": fields, "required": list(fields), "additionalProperties": False}
    request = Sequence("0", [1], Sampling(max_tokens=60, seed=0))
    with closing(Pool(tiny("llama"), 300, [2])) as pool:
        request.grammar = pool.open(Source(json.dumps(schema | {"type": "object"}), True), (2,))
        engine.scheduler.add(request)
        while engine.busy:
            pool.poll(seconds=0.01 * request.sits_out)
            engine.step()
    assert engine.scheduler.kv.pool.free == engine.scheduler.kv.pool.size
    text = AutoTokenizer.from_pretrained(tiny("llama")).decode(request.tokens[1:], True)
    assert json.loads(text)["kind"] in ("é", "猫")


def test_non_finite_logits_fail_one_request_and_leave_no_trace(tiny):
    engine = make_engine(tiny("llama"), kv_cache_tokens=256, max_model_len=256)
    sampling = Sampling(max_tokens=8, temperature=0, logprobs=0)
    good = [4] * 70
    (before,) = generate(engine, (good[:3], sampling))
    with torch.inference_mode():
        engine.runner.decoder.embeddings[299] = torch.nan
    bad, beside = generate(
        engine, ([*good, 299], Sampling(max_tokens=8, top_p=0.5)), (good[:3], sampling)
    )
    assert "not finite" in bad.failure
    assert not bad.tokens
    after = generate(engine, *[(good[:3], sampling)] * 4)
    assert [result.tokens for result in (beside, *after)] == [before.tokens] * 5


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("steps_apart", [0, 1])
def test_non_finite_logits_spare_a_request_that_shares_the_prefix(tiny, overlap, steps_apart):
    engine = make_engine(tiny("llama"), enable_prefix_caching=True)
    engine.overlap = overlap
    sampling = Sampling(max_tokens=8, temperature=0)
    (alone,) = generate(engine, ([4] * 70, Sampling(max_tokens=8, temperature=0, cache_salt="a")))
    with torch.inference_mode():
        engine.runner.decoder.embeddings[299] = torch.nan
    jobs = ([*[4] * 70, 299], sampling), ([4] * 70, sampling), ([*[4] * 70, 299], sampling)
    bad, good, also_bad = generate(engine, *jobs, steps_apart=steps_apart)
    assert "not finite" in bad.failure and "not finite" in also_bad.failure
    assert (good.failure, good.tokens) == (None, alone.tokens)


def test_request_slots_are_reused_and_survive_preemption(tiny):
    engine = make_engine(tiny("llama"), kv_cache_tokens=192, max_model_len=128, max_num_seqs=3)
    penalties = {"repetition_penalty": 1.3, "presence_penalty": 0.2, "frequency_penalty": 0.4}
    jobs = [
        (
            random_prompt(50 + n, seed=n),
            Sampling(max_tokens=24, temperature=0, logit_bias={n: 4.0, 9: 3.0 + n}, **penalties),
        )
        for n in range(5)
    ]
    for result, (prompt, sampling) in zip(
        generate(engine, *jobs, steps_apart=2), jobs, strict=True
    ):
        scores = reference_logits(tiny("llama"), prompt + result.tokens)[len(prompt) - 1 : -1]
        counts, seen = torch.zeros(300), torch.zeros(300, dtype=torch.bool)
        seen[prompt] = True
        for row, token in zip(scores, result.tokens, strict=True):
            row[list(sampling.logit_bias)] += torch.tensor(list(sampling.logit_bias.values()))
            row = torch.where(seen, torch.where(row > 0, row / 1.3, row * 1.3), row)
            assert token == (row - 0.2 * (counts > 0) - 0.4 * counts).argmax()
            counts[token] += 1
            seen[token] = True
    assert engine.scheduler.counts.preemptions


def reference_logits(folder, tokens):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([tokens])).logits[0]


@pytest.mark.parametrize("overlap", [False, True])
def test_a_late_mask_holds_back_only_its_own_request(engine, monkeypatch, overlap):
    monkeypatch.setattr(engine, "overlap", overlap)

    def run(is_late):
        slow, other = (Sequence(name, [1, 2], Sampling(max_tokens=6, seed=0)) for name in "ab")
        slow.grammar = EvenTokens(is_late)
        for request in (slow, other):
            engine.scheduler.add(request)
        ends = []
        while engine.busy:
            ends += [name for name, output in engine.step() if output.finish_reason]
        return slow.tokens[2:], ends

    on_time, _ = run(lambda call: False)
    assert [token % 2 for token in on_time] == [0] * 6
    assert run(lambda call: call % 3 != 2) == (on_time, ["b", "a"])


class EvenTokens:
    late = False

    def __init__(self, is_late):
        self.is_late, self.calls = is_late, itertools.count()

    def start(self):
        pass

    def ask(self, draft):
        pass

    def masks(self, until):
        return [] if self.is_late(next(self.calls)) else [np.full(10, 0x55555555, np.int32)]

    def advance(self, token):
        return False
