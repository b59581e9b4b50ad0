"""Priorities, fair shares, ageing and salts, through the scheduler and with a made-up clock."""

import random
import sys
from collections import Counter
from itertools import count

import pytest

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.policy import BOOST_TOKENS, Policy, Running, cpu_logits_budget
from benchmarks.scheduling import OWNERS, crowded
from tests.support.engine import make_engine, random_prompt
from tests.support.scheduling import PATIENCE_STEPS, Bench


@pytest.mark.parametrize("steps_before", [1, 3, 9, 40, 3 * PATIENCE_STEPS])
def test_urgent_requests_start_at_once_when_articles_fill_slots_cache_and_queue(steps_before):
    bench = Bench(slots=4, blocks=4 * 26)
    bench.add(400, length=100, max_tokens=30, priority=5)
    bench.step(steps_before)
    urgent = [bench.add(length=20) for _ in range(3)]
    bench.step()
    assert [request.generated for request in urgent] == [1, 1, 1]


def test_a_request_with_many_choices_shares_the_slots():
    bench = Bench(slots=8)
    bench.add(128, group="many")
    bench.step(3)
    single = bench.add(max_tokens=1, group="one")
    bench.step()
    assert single.ended
    bench.add(128, group="more")
    bench.step(50)
    assert bench.slots("group") == {"many": 4, "more": 4}
    assert bench.scheduler.counts.preemptions == 4


def test_keys_share_the_slots_and_a_keys_requests_share_its_part():
    bench = Bench(slots=8)
    bench.add(50, key="a")
    bench.step()
    bench.add(50, key="b", group="many")
    bench.step()
    single = bench.add(key="b", group="one")
    bench.step(50)
    assert bench.slots("key") == {"a": 4, "b": 4}
    assert single.generated == 50
    assert bench.scheduler.counts.preemptions == 5


def test_equals_are_served_in_order_and_never_preempted():
    bench = Bench(slots=2)
    requests = [bench.add(max_tokens=2 * PATIENCE_STEPS, group=str(n)) for n in range(4)]
    bench.step(2 * PATIENCE_STEPS)
    assert [request.ended for request in requests] == [True, True, False, False]
    assert bench.scheduler.counts.preemptions == 0


def test_a_full_cache_costs_the_least_urgent_request_its_blocks():
    bench = Bench(slots=2, blocks=4)
    patient = bench.add(priority=1)
    bench.step()
    urgent = bench.add()
    bench.step(10)
    assert urgent.generated == 10
    assert list(bench.scheduler.waiting) == [patient]


@pytest.mark.parametrize("urgent", [{"max_tokens": 20}, {"max_tokens": 1, "length": 200}])
def test_a_flood_of_urgent_requests_leaves_turns_for_the_rest(urgent):
    bench = Bench(slots=2)
    patient = bench.add(length=100, priority=2**62, max_tokens=BOOST_TOKENS + 1)
    bench.add(600, **urgent)
    bench.step(PATIENCE_STEPS)
    assert patient.generated == 0
    bench.step(BOOST_TOKENS + 10)
    assert patient.generated >= BOOST_TOKENS
    assert bench.slots("priority")[0]
    bench.step(PATIENCE_STEPS + 10)
    assert patient.ended and bench.scheduler.waiting


def test_only_equal_salts_share_a_prefix():
    bench = Bench(slots=8)
    requests = [bench.add(prompt=[1] * 9, cache_salt=salt) for salt in ("", "a", "b", "a", "")]
    bench.step()
    assert [request.cached_tokens for request in requests] == [0, 0, 0, 8, 8]


def test_scoring_is_limited_while_others_generate():
    bench = Bench(slots=8)
    bench.scheduler.logits_budget = 8
    bench.add()
    bench.step()
    scored = [bench.add(length=40, prompt_logprobs=0) for _ in range(2)]
    plain = bench.add(length=40)
    bench.step()
    assert [request.computed for request in (*scored, plain)] == [8, 0, 40]


def test_a_requests_answers_take_turns_under_a_logits_budget_only_beside_others():
    bench = Bench(slots=64)
    bench.scheduler.logits_budget = 4
    single = bench.add(group="one")
    bench.step()
    bench.add(20, group="many")
    for _ in range(50):
        chunks = bench.scheduler.schedule({})
        assert len(chunks) <= 1 + 2 * 4
        for chunk in chunks:
            chunk.sequence.append(0)
    assert single.generated == 51
    assert {request.generated for request in list(bench.scheduler.running)[1:]} <= {10, 11}
    bench.scheduler.end(single)
    assert len(bench.scheduler.schedule({})) == 20


@pytest.mark.parametrize("overlap", [False, True])
def test_the_engine_gives_an_urgent_request_its_first_token_within_three_steps(tiny, overlap):
    engine = make_engine(tiny(), max_num_seqs=4, kv_cache_tokens=1024, max_num_batched_tokens=256)
    engine.overlap = overlap
    for number in range(8):
        sampling = Sampling(max_tokens=50, priority=1)
        engine.scheduler.add(Sequence("article", random_prompt(200, number), sampling))
    for _ in range(8):
        engine.step()
    assert (len(engine.scheduler.running), engine.scheduler.kv.pool.free) == (4, 0)
    engine.scheduler.add(Sequence("urgent", random_prompt(20), Sampling(max_tokens=1)))
    assert "urgent" in [name for _ in range(3) for name, _ in engine.step()]


def test_a_capped_request_leaves_its_other_slots_to_later_ones():
    bench, policy, running = Bench(slots=16), Policy(most_running=cpu_logits_budget(256_000)), []
    waiting = [bench.add(group="many") for _ in range(20)] + [bench.add(group="later", priority=1)]
    while line := policy.line(waiting, Running(running)):
        waiting.remove(line[0])
        running.append(line[0])
    assert Counter(each.sampling.group for each in running) == {"many": 8, "later": 1}
    assert policy.line(waiting, Running(running[1:])) == waiting[:1]


@pytest.mark.parametrize("neighbours", [False, True], ids=["alone", "its priority is served"])
@pytest.mark.parametrize("generated", [0, 3], ids=["new", "resumed"])
def test_a_long_prompt_that_is_preempted_every_second_gets_its_turn(neighbours, generated):
    bench = Bench(slots=8, blocks=2600)
    long = bench.add(length=10_000, priority=1, max_tokens=10)
    while long.generated < generated:
        bench.step()
    for _ in range(9):
        urgent = bench.add(length=10_000 if generated else 9000, max_tokens=1, cache_salt="urgent")
        while not urgent.ended:
            bench.step()
        bench.add(neighbours, priority=1, max_tokens=2)
        bench.step(50)
    assert long.ended


def test_a_long_prompt_that_keeps_its_work_is_not_boosted():
    bench = Bench(slots=8, blocks=20_000)
    long = bench.add(length=64 * 2 * PATIENCE_STEPS, priority=1)
    while not long.generated:
        urgent = bench.add(length=64, max_tokens=1)
        bench.step()
        assert urgent.ended
        bench.step(100)


@pytest.mark.parametrize("seed", range(20))
def test_the_queues_index_and_the_short_line_lose_nobody_who_could_start(seed):
    chance, bench = random.Random(seed), Bench(slots=8)
    scheduler, policy = bench.scheduler, bench.scheduler.policy

    def rank(sequence):
        own = sequence.sampling
        others = [each.sampling for each in scheduler.running]
        of_key = [each for each in others if (each.priority, each.key) == (own.priority, own.key)]
        of_request = sum(each.group == own.group != "" for each in of_key)
        return policy.level(sequence), len(of_key), of_request, sequence.arrived

    def first_to_preempt(line):
        return next((each for each in line if policy.preempted_by(each, scheduler.running)), None)

    for _ in range(150):
        owner = {"key": chance.choice("abc"), "group": chance.choice(["", "x", "y", "z"])}
        bench.add(chance.choice([0, 1, 4]), priority=chance.choice([0, 0, 1]), **owner)
        everyone = [*scheduler.running, *scheduler.waiting]
        for sequence in chance.sample(everyone, len(everyone) // 10):
            scheduler.end(sequence)
        plain = sorted(scheduler.waiting, key=rank)
        line = policy.line(scheduler.waiting.shortlist(policy.boosted, True), scheduler.running)
        assert line[:1] == plain[:1]
        assert first_to_preempt(line) is first_to_preempt(plain)
        bench.steps += chance.choice([0, 100])
        bench.step(chance.choice([0, 1]))


def lines_run(work):
    lines = count()

    def trace(*_):
        next(lines)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return next(lines)


@pytest.mark.parametrize("full", ["slots", "cache"])
@pytest.mark.parametrize("owners", OWNERS)
def test_a_step_costs_little_more_with_a_long_queue(owners, full):
    def cost(waiting):
        scheduler = crowded(owners, full, waiting)
        scheduler.logits_budget = 128
        return lines_run(lambda: scheduler.schedule({}))

    assert cost(1024) <= 1.5 * cost(0)


@pytest.mark.parametrize("owners", ["one key", "1,000 keys"])
def test_admitting_and_cancelling_cost_little_more_with_a_long_queue(owners):
    def costs(waiting):
        scheduler = crowded(owners, "slots", waiting)
        ending = lines_run(lambda: [scheduler.end(each) for each in list(scheduler.running)])
        admitting = lines_run(lambda: scheduler.schedule({}))
        assert len(scheduler.running) == 128
        return ending, admitting

    assert all(long <= 1.5 * short for long, short in zip(costs(1024), costs(128), strict=True))
