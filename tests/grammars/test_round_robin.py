import gc
from collections import Counter
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from ayaserver.contract import Sampling
from ayaserver.engine.loop import Loop
from ayaserver.grammars import wire
from ayaserver.grammars.remote import GrammarState, Worker
from ayaserver.grammars.round_robin import RoundRobin
from ayaserver.grammars.wire import Owner, Source
from ayaserver.protocol.messages import Submit
from tests.support.engine import make_engine

BATCH, URGENT, OTHER = Owner("a", 10), Owner("a", 0), Owner("b", 10)


def worker(*owners):
    made = Worker(Source("", False), 1)
    for owner in owners:
        GrammarState(made, (2,), owner)
    return made


def test_keys_alternate_however_many_priorities_one_uses():
    waiting = [*(worker(Owner("a", -n)) for n in range(9)), *(worker(OTHER) for _ in range(3))]
    round_robin, order = RoundRobin(), ""
    for _ in range(7):
        waiting.remove(chosen := next(round_robin.take(waiting, [])))
        order += chosen.owners.pop().key
    assert order == "abababa"


def test_the_last_workers_are_kept_for_other_priorities_and_keys():
    round_robin, started, counts = RoundRobin(), [], Counter()
    for owner in (BATCH, URGENT, OTHER):
        new = list(round_robin.take([worker(owner) for _ in range(300)], started))
        started, counts[owner] = started + new, len(new)
    assert counts == {BATCH: 224, URGENT: 16, OTHER: 16}
    assert len(started) == wire.WORKERS


def test_a_shared_grammar_starts_once_as_soon_as_any_owner_is_served():
    waiting = [*(worker(BATCH) for _ in range(5)), shared := worker(BATCH, URGENT)]
    assert list(RoundRobin().take(waiting, [])) == [shared, *waiting[:5]]


def test_a_request_that_awaits_its_trial_has_an_owner_and_counts_as_waiting(pool, tiny):
    class SentError(Exception):
        pass

    def send(update):
        raise SentError(update)

    inbox = SimpleQueue()
    inbox.put(Submit("r", [1], Sampling(max_tokens=1, grammar='start: "a"', key="a", priority=10)))
    loop = Loop(make_engine(tiny("llama")), SimpleNamespace(eos_token_ids=(2,)), inbox, send, pool)
    with pytest.raises(SentError) as sent:
        loop.run()
    gc.unfreeze()
    assert sent.value.args[0].stats.waiting == 1
    assert [each.owners for each in pool._workers.values()] == [{BATCH}]
