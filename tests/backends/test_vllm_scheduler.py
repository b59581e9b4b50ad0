"""Priorities, shares and NaN under vLLM's real scheduler, with overlapped steps."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.backends.vllm_engine import Engine
from tests.support.vllm import needs_vllm

pytestmark = needs_vllm


@pytest.fixture
def start(tiny):
    engines = []

    def start(**options):
        engines.append(Engine(tiny("llama"), **options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.scheduler.grammars.pool.close()


@pytest.mark.parametrize("full", [{"max_num_seqs": 3}, {"blocks": 13}], ids=["slots", "cache"])
@pytest.mark.parametrize("newcomer", [{"priority": -1}, {"key": "other"}], ids=["urgent", "share"])
def test_a_newcomer_gets_past_a_full_engine_and_nobody_loses_a_token(start, full, newcomer):
    engine = start(**full)
    for name in "abcde":
        engine.add(name, prompt=[9] * 97)
    engine.run_until(lambda: engine.tokens["c"])
    engine.add("new", prompt=[9] * 97, **newcomer)
    engine.run_until(lambda: engine.tokens["new"])
    assert not engine.endings and not engine.tokens["d"]
    engine.run_until(lambda: len(engine.endings) == 6)
    assert {len(tokens) for tokens in engine.tokens.values()} == {30}


def test_a_request_that_waited_for_its_grammar_passes_no_urgent_one(start):
    engine = start(max_num_seqs=1)
    engine.add("patient", 'start: "no"', priority=1)
    engine.scheduler.grammars.pool.poll(seconds=1)
    for name in "ab":
        engine.add(name)
    engine.run_until(lambda: len(engine.endings) == 3)
    assert list(engine.endings) == ["a", "b", "patient"]


def test_a_scored_prompt_is_cut_into_chunks_even_when_it_is_alone(start):
    engine = start(long_prefill_token_threshold=32, enable_chunked_prefill=True)
    engine.add("scored", prompt=[9] * 200, prompt_logprobs=0)
    assert engine.scheduler.schedule().num_scheduled_tokens == {"scored": 32}
    engine.add("other", prompt=[9] * 200)
    assert engine.scheduler.schedule().num_scheduled_tokens == {"scored": 32, "other": 32}


def test_a_lone_scored_prompt_starts_without_chunked_prefill(start):
    engine = start(long_prefill_token_threshold=32, enable_chunked_prefill=False)
    engine.add("scored", prompt=[9] * 200, prompt_logprobs=0)
    assert "scored" in engine.scheduler.schedule().num_scheduled_tokens


def test_nan_logits_end_only_their_request(start):
    engine = start()
    for name in "ab":
        engine.add(name)
    engine.run_until(lambda: engine.tokens["a"])
    engine.overflowing.add("a")
    engine.run_until(lambda: len(engine.endings) == 2)
    assert [len(engine.tokens[name]) for name in "ab"] == [2, 30]


def test_a_scheduler_without_a_name_that_we_need_does_not_start(start, monkeypatch):
    monkeypatch.delattr("vllm.v1.core.sched.scheduler.Scheduler._preempt_request")
    monkeypatch.setattr("ayaserver.backends.vllm.grammars.Pool", lambda *_: None)
    with pytest.raises(RuntimeError, match="has no _preempt_request"):
        start()


def test_masks_are_spaced_out_for_a_vllm_that_wants_equal_rows(start):
    from ayaserver.backends.vllm.internals import Internals

    scheduler = start().scheduler
    scheduler.vllm_config = SimpleNamespace(num_spec_tokens_for_verification=2)
    Internals(scheduler, lambda ids, drafts: np.arange(3, dtype=np.int32)[:, None])
    masks = scheduler.structured_output_manager.grammar_bitmask({}, ["a", "b"], {"b": [7]})
    assert masks.ravel().tolist() == [0, -1, -1, 1, 2, -1]
