"""Priorities, fair shares, ageing and salts, through the scheduler and with a made-up clock."""

from collections import Counter

import pytest

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.policy import BOOST_TOKENS, PATIENCE_SECONDS, Policy, cpu_logits_budget
from tests.support.engine import make_engine, random_prompt

BLOCK, STEP_SECONDS = 4, 0.01
PATIENCE_STEPS = round(PATIENCE_SECONDS / STEP_SECONDS)


class Bench:
    def __init__(self, slots, blocks=4000, budget=64):
        self.scheduler = Scheduler(KvManager(blocks, BLOCK, True), slots, budget, 10**6)
        self.scheduler.policy = Policy(lambda: self.steps * STEP_SECONDS)
        self.steps = self.added = 0

    def add(self, count=1, length=3, prompt=None, max_tokens=5000, **sampling):
        for _ in range(count):
            self.added += 1
            tokens = prompt or [self.added] * length
            request = Sequence("", tokens, Sampling(max_tokens=max_tokens, **sampling))
            self.scheduler.add(request)
        return request

    def step(self, count=1):
        for _ in range(count):
            self.steps += 1
            for chunk in self.scheduler.schedule({}):
                if chunk.samples and chunk.sequence.append(0):
                    self.scheduler.end(chunk.sequence)

    def slots(self, field):
        return Counter(getattr(request.sampling, field) for request in self.scheduler.running)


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
    assert {request.generated for request in bench.scheduler.running[1:]} <= {10, 11}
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
    bench = Bench(slots=16)
    bench.scheduler.policy = Policy(most_running=cpu_logits_budget(256_000))
    last = bench.add(20, group="many", max_tokens=3)
    bench.add(group="later", priority=1)
    bench.step()
    assert bench.slots("group") == {"many": 8, "later": 1}
    bench.step(8)
    assert last.generated == 3
