"""Speculation changes how many steps an answer takes, and nothing else."""

import random
from functools import cache

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from msgspec.structs import replace
from tokenizers import Tokenizer

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.speculation.budget import AcceptanceStats, Costs, share_tokens
from ayaserver.engine.starting import speculation
from ayaserver.kernels.attention import tree_reference
from ayaserver.kernels.suite import TREE_NAMES
from ayaserver.planning.speculation import Limits
from ayaserver.protocol.messages import Trial
from tests.support.checkpoints import make_checkpoint
from tests.support.engine import (
    Result,
    generate,
    make_engine,
    needs_gpu,
    needs_interpreter,
    random_prompt,
)
from tests.support.simulated_gpu import SMALL, simulation

GREEDY = Sampling(max_tokens=40, temperature=0)
CARD = Costs({1: 1.0, 16: 1.1, 64: 1.4}, {16: 1.1, 32: 1.2, 64: 1.5, 128: 2.5})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("small"), "cohere2", sliding_window=9, **SMALL)


@pytest.fixture(scope="module")
def engines(small):
    """Their cache is small enough for preemption, and requests reach the context's end."""
    limits = {"kv_cache_tokens": 384, "max_model_len": 150, "max_num_seqs": 4}
    return cache(lambda setting: make_engine(small, speculation=setting, **limits))


class NoNeighbours:
    """A grammar in which a token's remainder by 3 is never that of the token before."""

    late = False

    def __init__(self, chance_of_delay):
        self.last, self.delays, self.chance = 0, random.Random(0), chance_of_delay

    def start(self):
        pass

    def ask(self, draft):
        self.line = [self.last]
        for token in draft:
            if token % 3 == self.line[-1] % 3:
                break
            self.line.append(token)

    def masks(self, until):
        count = len(self.line)
        count = self.delays.randrange(count) if self.delays.random() < self.chance else count
        allowed = [np.arange(320) % 3 != token % 3 for token in self.line[:count]]
        return [np.packbits(each, bitorder="little").view(np.int32) for each in allowed]

    def advance(self, token):
        self.last = token
        return False


def random_job(rng):
    prompt = random_prompt(rng.choice([1, 20, 60, 70, 110]), seed=rng.randrange(2))
    options = [
        {"temperature": 0},
        {"top_k": 5},
        {"top_p": 0.6, "min_p": 0.01},
        {"repetition_penalty": 1.2},
        {"presence_penalty": 0.3, "frequency_penalty": 0.2},
        {"logit_bias": dict.fromkeys(rng.sample(range(300), 4), 7.0)},
        {"stop_token_ids": tuple(rng.sample(range(300), 30)), "min_tokens": rng.randrange(20)},
        {"logprobs": 2},
        {"prompt_logprobs": 1},
        {"priority": -1},
    ]
    fields = {name: value for each in options if rng.random() < 0.4 for name, value in each.items()}
    sampling = Sampling(max_tokens=rng.choice([1, 7, 40]), seed=rng.randrange(99), **fields)
    return prompt, sampling, rng.random() < 0.25


def run(engine, jobs, rng, chance_of_delay=0.0):
    results = [Result(prompt) for prompt, _, _ in jobs]

    def step():
        for index, output in engine.step():
            results[int(index)].add(output)

    for index, (prompt, sampling, has_grammar) in enumerate(jobs):
        request = Sequence(str(index), prompt, sampling)
        request.grammar = NoNeighbours(chance_of_delay) if has_grammar else None
        engine.scheduler.add(request)
        for _ in range(rng.randrange(4)):
            step()
    while engine.busy:
        step()
    assert engine.scheduler.kv.pool.free == engine.scheduler.kv.pool.size
    return results


def assert_same(found, expected):
    for ours, plain in zip(found, expected, strict=True):
        assert (ours.failure, ours.finish_reason) == (plain.failure, plain.finish_reason)
        assert ours.tokens == plain.tokens
        assert values(ours) == pytest.approx(values(plain), abs=1e-4)


def values(result):
    entries = result.prompt_logprobs + result.logprobs
    return [x for entry in entries for x in (entry.chosen, *(value for _, value in entry.top))]


def spoiled(tokens, share, rng):
    return tuple(rng.randrange(300) if rng.random() < share else token for token in tokens)


def test_drafts_may_be_longer_than_the_whole_text(engines):
    job = [5], Sampling(max_tokens=12, temperature=0, logit_bias={5: 100.0})
    assert generate(engines("16"), job)[0].tokens == [5] * 12


@pytest.mark.parametrize("seed", range(12))
def test_every_feature_gives_the_same_answer(engines, seed):
    rng = random.Random(seed)
    jobs = [random_job(rng) for _ in range(7)]
    expected = run(engines("off"), jobs, rng)
    engine = engines(("16", "5", "32", "auto")[seed % 4])
    engine.overlap = seed % 3 > 0
    if engine.speculator.costs:  # a busy machine must not decide whether anything is tested
        engine.speculator.costs = Costs({1: 1.0, 4: 1.1}, {4: 1.2, 8: 1.3, 16: 1.6})
    before = engine.stats({})
    # Predictions make the draft tokens right, partly right and wrong.
    guessed = [
        (prompt, replace(s, prediction=spoiled(plain.tokens, (0, 0.2, 1)[n % 3], rng)), grammar)
        for n, ((prompt, s, grammar), plain) in enumerate(zip(jobs, expected, strict=True))
    ]
    assert_same(run(engine, guessed, rng, chance_of_delay=0.2), expected)
    after = engine.stats({})
    accepted = after.accepted_tokens - before.accepted_tokens
    assert 0 < accepted <= after.draft_tokens - before.draft_tokens
    if not engine.speculator.costs:  # `auto` offers only likely tokens, and all may be right
        assert accepted < after.draft_tokens - before.draft_tokens


@pytest.mark.parametrize("overlap", [False, True])
def test_preemption_with_drafts_under_way(engines, overlap):
    sampling = Sampling(max_tokens=80, logprobs=0, repetition_penalty=1.1)
    jobs = [(random_prompt(60, seed=n), replace(sampling, seed=n)) for n in range(4)]
    expected = generate(engines("off"), *jobs)
    engine, rng = engines("16"), random.Random(0)
    engine.overlap, before = overlap, engine.scheduler.counts.preemptions
    jobs = [
        (prompt, replace(sampling, prediction=spoiled(plain.tokens, 0.1, rng)))
        for (prompt, sampling), plain in zip(jobs, expected, strict=True)
    ]
    assert_same(generate(engine, *jobs), expected)
    assert engine.scheduler.counts.preemptions > before


def test_a_request_is_preempted_for_the_block_that_its_unread_drafts_hold(small, engines):
    """What is left would fit its text, so it could start again before those drafts are known."""
    sampling = Sampling(max_tokens=20, seed=0, logprobs=0)
    jobs = [(random_prompt(48), replace(sampling, priority=1)), (random_prompt(63, 1), sampling)]
    expected = generate(engines("off"), *jobs)
    engine = make_engine(small, speculation="16", kv_cache_tokens=192, max_model_len=150)
    engine.overlap, engine.scheduler.logits_budget = True, None  # as on a card
    jobs[0] = jobs[0][0], replace(jobs[0][1], prediction=expected[0].tokens[:6])
    assert_same(generate(engine, *jobs, steps_apart=1), expected)
    assert engine.scheduler.counts.preemptions and engine.stats({}).accepted_tokens


def test_a_cancelled_requests_unread_drafts_reach_nobody(engines):
    job = random_prompt(40, seed=5), Sampling(max_tokens=60, seed=2, logprobs=0, cache_salt="c")
    expected, engine = generate(engines("off"), job), engines("16")
    engine.overlap, job = True, (job[0], replace(job[1], prediction=expected[0].tokens))
    engine.scheduler.add(request := Sequence("gone", *job))
    for _ in range(3):
        engine.step()
    assert engine.scheduler.awaits_drafts
    engine.scheduler.end(request)
    assert_same(generate(engine, job), expected)  # in its blocks and its request slot
    assert engine.scheduler.kv.pool.free == engine.scheduler.kv.pool.size


def steps_taken(engine, prompt, sampling):
    engine.overlap, steps = False, 0
    engine.scheduler.add(Sequence("0", prompt, sampling))
    while engine.busy:
        steps += bool(engine.step())
    return steps


def test_a_right_prediction_fills_the_rows_and_its_blocks_are_reused(engines):
    prompt, sampling = random_prompt(50, seed=8), Sampling(max_tokens=81, seed=1, cache_salt="p")
    (plain,) = generate(engines("off"), (prompt, sampling))
    assert steps_taken(engines("16"), prompt, replace(sampling, prediction=plain.tokens)) <= 8
    follow_up = prompt + plain.tokens, replace(sampling, max_tokens=5, logprobs=1)
    (expected,), (found,) = generate(engines("off"), follow_up), generate(engines("16"), follow_up)
    assert_same([found], [expected])
    assert found.cached_tokens == expected.cached_tokens == 128


@pytest.mark.parametrize("other", [{"key": "b"}, {"cache_salt": "b"}], ids=str)
def test_a_text_speeds_up_only_requests_with_its_key_and_salt(small, other):
    engine, prompt = make_engine(small, speculation="16"), random_prompt(10)
    sampling = replace(GREEDY, repetition_penalty=100)  # so that it never repeats itself
    first, second = (steps_taken(engine, prompt, sampling) for _ in range(2))
    assert second < first - 10
    # Entries collide at random, which may change a guess or two.
    assert steps_taken(engine, prompt, replace(sampling, **other)) >= first - 4


def test_a_wrong_draft_that_overflows_harms_nothing(tiny):
    engine = make_engine(tiny("llama"), speculation="16")
    with torch.inference_mode():
        engine.runner.decoder.embeddings[299] = torch.nan
    sampling = replace(GREEDY, max_tokens=6, logit_bias={299: -100.0})
    (plain,) = generate(make_engine(tiny("llama")), ([3, 4], sampling))
    prediction = (*plain.tokens[:3], 299, 299)
    assert_same(generate(engine, ([3, 4], replace(sampling, prediction=prediction))), [plain])


def record(right_nodes, trees=60):
    """Of a request whose trees are a line of draft tokens, of which the first few are right."""
    made, tokens = AcceptanceStats(16), [0]
    for step in range(trees):
        made.add([(1,) * depth for depth in range(16)], len(tokens))
        tokens += [1] * right_nodes + [2]
        made.follow(tokens, step)
    return made


def test_rows_go_where_drafts_have_been_right():
    assert share_tokens([record(15)], CARD, 128) == [16]
    assert share_tokens([record(0)], CARD, 128) is None
    assert share_tokens([record(0)] * 16, CARD, 128) is None
    assert share_tokens([record(15)] * 16, CARD, 128) == [8] * 16
    assert share_tokens([record(15)] * 16, CARD, 32) == [2] * 16
    assert share_tokens([record(1)] * 16, CARD, 128) == [2] * 16
    assert share_tokens([record(0), record(10), record(0), record(2)], CARD, 128) == [1, 11, 1, 3]
    assert share_tokens([record(1)], Costs({1: 1.0}, {2: 2.0, 16: 9.0}), 16) is None


def test_a_cpu_spends_nothing_on_one_lucky_tree_or_a_thin_gain(small):
    assert make_engine(small, speculation="auto", device_map="cpu").speculator.costs.on_cpu
    cpu = Costs({1: 1.0}, {2: 1.4, 4: 1.6, 8: 2.2, 16: 2.9}, on_cpu=True)
    assert share_tokens([record(15, trees=1)], cpu, 16) is None
    assert share_tokens([record(15, trees=1)], Costs(cpu.plain, cpu.trees), 16) == [16]
    assert share_tokens([record(15, trees=2)], cpu, 16) == [16]
    assert share_tokens([record(1)], cpu, 16) == [2]
    assert share_tokens([record(1)], Costs({1: 1.0}, {2: 1.8}, on_cpu=True), 16) is None
    assert share_tokens([record(1)], Costs({1: 1.0}, {2: 1.8}), 16) == [2]


def test_a_slow_spell_at_the_start_does_not_make_a_cpus_rows_seem_free(small, monkeypatch):
    timed = []

    def seconds(engine, count):
        slow = 16 in timed  # from the last tree on
        timed.append(engine.speculator.limits.tokens if engine.speculator else count)
        return (1 + timed[-1] / 4) * (2 if slow else 1)

    monkeypatch.setattr(speculation, "_seconds", seconds)
    costs = make_engine(small, speculation="auto", device_map="cpu").speculator.costs
    assert (costs.plain[1], costs.trees[2]) == (1.25, 1.5)


@pytest.mark.parametrize("overlap", [False, True])
def test_auto_stops_spending_on_wrong_drafts_and_starts_again(small, overlap):
    engine = make_engine(small, speculation="auto")
    engine.overlap, engine.speculator.costs = overlap, Costs({1: 1.0}, {16: 1.15})
    sampling = Sampling(max_tokens=150, temperature=1e4, seed=0)
    (plain,) = generate(engine, ([1], sampling))
    assert engine.stats({}).drafts < 30
    generate(engine, ([1], replace(sampling, prediction=plain.tokens[60:])))
    assert engine.stats({}).accepted_tokens > 60


def test_a_full_batch_gets_no_drafts(small):
    engine = make_engine(small, speculation="16", max_num_seqs=80, kv_cache_tokens=80 * 64)
    generate(engine, *[([1], replace(GREEDY, max_tokens=4))] * 65)
    assert engine.stats({}).drafts == 0


@pytest.mark.parametrize("limits", [Limits(16, 256, 64), Limits(5, 128, 3), Limits(32, 50, 25)])
def test_every_step_has_a_graph(limits):
    shapes = speculation.shapes(limits)
    for count in range(1, limits.requests + 1):
        for rows in range(count + 1, min(count * limits.nodes, limits.tokens) + 1):
            assert any(shape.tokens >= rows and shape.sequences >= count for shape in shapes)


@pytest.mark.filterwarnings("ignore:overflow encountered")  # in the hash
def test_kernels_and_graphs_give_the_same_answer(small, caplog):
    engine = make_engine(small, simulated_gpu=True, speculation="4", max_num_seqs=2)
    assert engine.overlap and engine.runner.model.recorder and "more slowly" not in caplog.text
    sampling = Sampling(max_tokens=7, temperature=0, logprobs=2, frequency_penalty=0.5)
    jobs = [(random_prompt(length, seed=length), sampling) for length in (61, 2)]
    expected = generate(make_engine(small), *jobs)
    # A decoy comes last and so goes first, which leaves the right drafts slots to be moved from.
    jobs = [
        (prompt, replace(sampling, prediction=(*plain.tokens, *prompt[-6:], plain.tokens[0], 299)))
        for (prompt, sampling), plain in zip(jobs, expected, strict=True)
    ]
    assert_same(generate(engine, *jobs, steps_apart=2), expected)
    assert engine.stats({}).accepted_tokens >= 4


@needs_gpu
@pytest.mark.parametrize("quantization", ["none", "int8", "fp8", "nf4"])
def test_it_passes_its_check_on_the_card(tiny, caplog, quantization):
    options = {"dtype": "bfloat16", "quantization": quantization, "max_num_seqs": 64}
    engine = make_engine(tiny(), speculation="auto", kv_cache_tokens=8192, **options)
    assert engine.speculator and "more slowly" not in caplog.text


@needs_interpreter
@pytest.mark.parametrize("fault", [None, "move", "tree_attention", "shared prefixes"])
def test_the_start_leaves_it_out_if_it_differs_from_plain_decoding(small, caplog, fault):
    def too_narrow(queries, cache, batch, scale, window):
        is_wrong = fault == "tree_attention" or batch.shared_prefixes is not None
        return tree_reference.tree_attention(queries, cache, batch, scale, 2 if is_wrong else None)

    def checked(speculator, *rest, check=speculation._checked):
        kernels = speculator._runner.decoder.kernels["cpu"]
        if fault == "move":
            kernels.move = lambda *arguments: None
        elif fault:
            kernels.tree_attention = too_narrow
        return check(speculator, *rest)

    with simulation(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(speculation, "_checked", checked)
        # The references are quicker than the interpreter.
        patch.setattr("ayaserver.engine.starting.device_kernels.NAMES", ())
        patch.setattr(speculation, "TREE_NAMES", ())
        engine = make_engine(small, speculation="8", max_num_seqs=4)
    assert (engine.speculator is None) == bool(fault)
    assert ("without speculation: MismatchError" in caplog.text) == bool(fault)
    assert len(generate(engine, ([1], GREEDY))[0].tokens) == 40


def test_it_is_left_out_with_any_of_its_kernels(small, caplog):
    engine = make_engine(small, [Trial(f"the {TREE_NAMES[0]} kernel")], True, speculation="auto")
    assert engine.speculator is None
    assert "without speculation" in caplog.text


@pytest.mark.parametrize("limit", [{"max_model_len": 63}, {"max_num_batched_tokens": 1}], ids=str)
def test_the_log_says_when_there_is_no_room_for_it(small, caplog, limit):
    assert make_engine(small, speculation="8", max_num_seqs=1, **limit).speculator is None
    assert "without speculation: it needs" in caplog.text


def test_a_real_model_writes_the_same_text_in_fewer_steps():
    files = ["*.json", "*.safetensors", "*.txt"]
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    engine = make_engine(folder, speculation="6", max_model_len=256, enable_prefix_caching=False)
    task = "Fix the spelling: The libary opens at nine on weekdays and closes at five on Sundays."
    chat = f"<|im_start|>user\n{task}<|im_end|>\n<|im_start|>assistant\n"
    prompt = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(chat).ids
    greedy = Sampling(max_tokens=18, temperature=0, logprobs=2)
    jobs = (prompt, greedy), (prompt, replace(greedy, temperature=0.8, top_p=0.95, seed=3))
    found = generate(engine, *jobs)
    assert engine.stats({}).accepted_tokens >= 6
    engine.speculator = None
    assert_same(found, generate(engine, *jobs))
