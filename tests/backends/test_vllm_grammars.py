"""Grammars under vLLM's real scheduler, with overlapped steps."""

import pytest

from tests.backends.vllm_engine import EOS, Engine
from tests.support.checkpoints import make_tokenizer
from tests.support.vllm import needs_vllm

pytestmark = needs_vllm
TOKENIZER = make_tokenizer()


@pytest.fixture
def engine(tiny, monkeypatch):
    monkeypatch.setattr("ayaserver.backends.vllm.grammars._DEADLINE_SECONDS", 60)
    engine = Engine(tiny("llama"))
    yield engine
    engine.scheduler.grammars.pool.close()


def test_overlapped_steps_follow_their_grammars(engine):
    for name, grammar in {"a": "start: /[a-c]{3}x/", "b": 'start: "no"', "bad": "start: x"}.items():
        engine.add(name, grammar)
    engine.run_until(lambda: len(engine.endings) == 3)
    assert [TOKENIZER.decode(engine.tokens[name][:-1]) for name in "ab"] == ["cccx", "no"]
    assert engine.endings["a"] == EOS
    assert engine.tokens["bad"] == [] and "unknown name" in engine.endings["bad"]


def test_an_operators_scheduler_class_gets_the_grammars_too(tiny, monkeypatch):
    from ayaserver.backends.vllm import scheduler

    monkeypatch.setenv(scheduler._THEIRS, "")
    scheduler.around("vllm.v1.core.sched.async_scheduler.AsyncScheduler")
    engine = Engine(tiny("llama"))
    engine.add("b", 'start: "no"')
    engine.run_until(lambda: engine.endings)
    engine.scheduler.grammars.pool.close()
    assert type(engine.scheduler).__name__ == "AsyncScheduler"
    assert TOKENIZER.decode(engine.tokens["b"][:-1]) == "no"


def test_a_grammar_known_to_be_slow_sits_steps_out(engine, monkeypatch):
    monkeypatch.setattr("ayaserver.backends.vllm.grammars._SLOW_SECONDS", -1)
    engine.add("slow", "start: /[a-c]{20}/")
    engine.run_until(lambda: engine.tokens["slow"])
    with engine.stalled_workers():
        engine.add("plain")
        engine.run_until(lambda: "plain" in engine.endings)
        assert "slow" not in engine.endings
    engine.run_until(lambda: "slow" in engine.endings)
    assert TOKENIZER.decode(engine.tokens["slow"][:-1]) == "c" * 20


def test_a_mask_that_is_late_without_warning_fails_only_its_request(engine, monkeypatch):
    engine.add("late", "start: /[a-c]{20}/")
    engine.run_until(lambda: engine.tokens["late"])
    monkeypatch.setattr("ayaserver.backends.vllm.grammars._DEADLINE_SECONDS", 0.01)
    with engine.stalled_workers():
        engine.add("plain")
        engine.run_until(lambda: len(engine.endings) == 2)
    assert len(engine.tokens["plain"]) == 30
    assert "A step waited" in engine.endings["late"]
    assert set(TOKENIZER.decode(engine.tokens["late"])) == {"c"}
