"""Workers that are killed or frozen from outside, and grammars that kill their own."""

import gc
import json
from contextlib import suppress
from queue import SimpleQueue
from types import SimpleNamespace

import psutil
import pytest

from ayaserver.contract import Sampling
from ayaserver.engine.loop import Loop
from ayaserver.grammars import wire
from ayaserver.grammars.pool import Pool
from ayaserver.grammars.wire import Source
from ayaserver.protocol.messages import Failure, Submit
from tests.grammars.test_pool import EOS, opened, until, workers
from tests.support import hostile_schemas as hostile
from tests.support.engine import make_engine

LETTERS = "start: /[a-z]{30}/"


def test_a_queued_request_fails_when_another_finds_their_worker_dead(pool):
    queued = opened(pool, LETTERS)
    workers(pool)[0].kill()
    until(pool, lambda: not workers(pool))
    assert opened(pool, LETTERS).ready
    assert "status -9" in queued.failure and queued.transient


def test_a_frozen_trial_is_ended_and_not_held_against_its_grammar(pool, monkeypatch):
    opened(pool, LETTERS)
    [other] = workers(pool)
    monkeypatch.setattr(wire, "SILENT_TRIAL_SECONDS", 0.5)
    source = Source(json.dumps(hostile.MANY_PATTERNS), True)
    state = pool.open(source, (EOS,))
    until(pool, lambda: len(workers(pool)) == 2)
    next(worker for worker in workers(pool) if worker != other).suspend()
    until(pool, lambda: workers(pool) == [other])
    assert "stopped answering" in state.failure and state.transient
    assert not pool.open(source, (EOS,)).failure


def test_a_frozen_supervisor_is_replaced(pool):
    opened(pool, 'start: "a"')
    (supervisor := psutil.Process(pool._supervisor.pid)).suspend()
    until(pool, lambda: supervisor.status() == psutil.STATUS_STOPPED)
    assert opened(pool, LETTERS).ready


def test_a_tokenizer_file_that_was_away_is_read_again(tokenizer_folder, tmp_path):
    pool = Pool(tmp_path, 300, [EOS])
    assert opened(pool, LETTERS).transient
    pool._supervisor.wait()
    (tmp_path / "tokenizer.json").symlink_to(tokenizer_folder / "tokenizer.json")
    assert opened(pool, LETTERS).ready
    pool.close()


def endings(engine, pool, samplings, at_first_token=None):
    """Run requests through the engine's loop. Return each one's finish reason or error."""

    class FinishedError(Exception):
        pass

    inbox, ended, hooks = SimpleQueue(), {}, [at_first_token] if at_first_token else []
    for name, sampling in samplings.items():
        inbox.put(Submit(name, [1, 50], sampling))

    def send(update):
        for name, result in update.results:
            if isinstance(result, Failure):
                ended[name] = result.error()
            elif result.finish_reason:
                ended[name] = result.finish_reason
            elif hooks:
                hooks.pop()()
        if len(ended) == len(samplings):
            raise FinishedError

    with suppress(FinishedError):
        Loop(engine, SimpleNamespace(eos_token_ids=(EOS,)), inbox, send, pool).run()
    gc.unfreeze()
    return ended


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_a_lost_worker_gives_503s_and_frees_its_slots(pool, tiny, monkeypatch, fault):
    monkeypatch.setattr(wire, "SILENT_JOB_SECONDS", 1)
    engine, sampling = (
        make_engine(tiny("llama"), max_num_seqs=2),
        Sampling(max_tokens=40, grammar=LETTERS),
    )
    requests = dict.fromkeys("abc", sampling)  # one of them is queued
    ended = endings(engine, pool, requests, lambda: getattr(workers(pool)[0], fault)())
    assert {(error.status, error.code) for error in ended.values()} == {
        (503, "grammar_interrupted")
    }
    assert not engine.scheduler.running
    until(pool, lambda: not workers(pool))
    monkeypatch.undo()
    assert endings(engine, pool, requests) == dict.fromkeys("abc", "stop")


def test_a_schema_that_kills_its_worker_is_a_400(pool, tiny):
    sampling = Sampling(max_tokens=5, json_schema=json.dumps(hostile.DEEP))
    [error] = endings(make_engine(tiny("llama")), pool, {"a": sampling}).values()
    assert (error.status, error.code) == (400, "invalid_schema")
