import json
import shutil
import time
import weakref
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.grammars import lark, matching, wire
from ayaserver.grammars.masks import fill_masks
from ayaserver.grammars.pool import Pool
from ayaserver.grammars.wire import Owner, Source
from tests.support import hostile_schemas as hostile
from tests.support.checkpoints import MARKERS, make_tokenizer
from tests.support.engine import make_engine

TOKENIZER = make_tokenizer()
EOS, MARKER = 2, TOKENIZER.convert_tokens_to_ids(MARKERS[0])
QUOTED = json.dumps(MARKERS[0])


def ids(text):
    return TOKENIZER.encode(text, add_special_tokens=False)


def until(pool, condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        pool.poll(seconds=0.01)
        time.sleep(0.001)


def opened(pool, grammar, ends=(EOS,)):
    is_schema = isinstance(grammar, dict)
    state = pool.open(Source(json.dumps(grammar) if is_schema else grammar, is_schema), ends)
    until(pool, lambda: state.ready or state.failure)
    return state


def allowed(states, drafts=None, seconds=100):
    """For each state, the tokens of each mask that it got."""
    drafts = drafts or [()] * len(states)
    out = np.zeros((sum(1 + len(draft) for draft in drafts), 10), np.int32)
    counts = fill_masks(states, out, drafts, seconds)
    rows = [np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")) for row in out]
    firsts = np.cumsum([0, *(1 + len(draft) for draft in drafts)])
    return [[set(row) for row in rows[a : a + n]] for a, n in zip(firsts, counts, strict=False)]


def workers(pool):
    return psutil.Process(pool._supervisor.pid).children()


def test_text_stays_text_beside_tokens_and_json(pool):
    text = '"\\ /\n\x7f%json<[1]>猫😀'
    value = lark.json_value({"const": {"a": [1, 2]}})
    state = opened(pool, f"start: {lark.literal(text)} {lark.token(MARKER)} {value}")
    for token in [*ids(text), MARKER, *ids('{"a": [1, 2]}'), EOS]:
        assert allowed([state]) == [[{token}]]
        assert state.advance(token) == (token == EOS)


def test_sequences_of_one_grammar_keep_their_own_places(pool):
    letters = "abcdefghijklmnopqrstuvwxyz"
    states = [opened(pool, f'start: "{letters}"') for _ in range(20)]
    for place, state in enumerate(states):
        for token in ids(letters[:place]):
            state.advance(token)
    assert allowed(states) == [[set(ids(letter))] for letter in letters[:20]]
    states[5].advance(*ids("f"))  # its job takes the first row, which another's mask was in
    assert allowed(states)[:6] == [[set(ids(letter))] for letter in "abcdeg"]
    assert len(workers(pool)) == 1


def test_masks_follow_a_draft_as_far_as_it_fits_and_leave_no_trace(pool):
    states = [opened(pool, "start: /a[bc]d/") for _ in range(4)]
    drafts = [ids("ab"), ids("axd"), [], [*ids("acd"), EOS, EOS]]
    a, bc, d = ({*ids(letters)} for letters in ("a", "bc", "d"))
    assert allowed(states, drafts) == [[a, bc, d], [a, bc], [a], [a, bc, d, {EOS}]]
    for state in states:
        state.advance(*a)
    assert allowed(states) == [[bc]] * 4


def test_an_answer_ends_by_its_own_special_stop_tokens(pool):
    state = opened(pool, "start: /a+/", ends=(MARKER, *ids("z")))
    assert allowed([state]) == [[{*ids("a")}]]
    state.advance(*ids("a"))
    assert allowed([state]) == [[{*ids("a"), MARKER}]]


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ({"minimum": 10**400}, "out of range"),
        ({"type": "text"}, "Invalid type: text"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"$ref": "#"}, "Nothing matches it"),
        ({"pattern": "(a"}, "unclosed group"),
        ("start: missing", "missing"),
        (hostile.DEEP, "nests too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause_and_is_kept(pool, grammar, cause):
    first = opened(pool, grammar)
    assert cause in first.failure
    first.close()
    pool.poll()
    assert pool.open(first.worker.source, (EOS,)).failure == first.failure
    assert opened(pool, {"type": "null"}).ready


def test_the_stated_number_of_optional_properties_works(pool):
    state = opened(pool, hostile.optional_properties(1024))
    for token in ids('{"p0": 1, "p1023": 2}'):
        assert token in allowed([state])[0][0]
        state.advance(token)
    assert allowed([state]) == [[{EOS}]]


def test_a_trial_ends_when_its_client_leaves(pool):
    state = pool.open(Source(json.dumps(hostile.MANY_PATTERNS), True), (EOS,))
    until(pool, lambda: workers(pool))
    state.close()
    until(pool, lambda: not workers(pool))
    assert not state.failure  # so no deadline ended it


def test_the_largest_worker_goes_when_all_together_grow_too_much(monkeypatch):
    from ayaserver.grammars import __main__ as supervising

    supervisor = supervising.Supervisor(None, "")
    supervisor._workers = dict.fromkeys([-1, -2, -3])
    sizes = {-1: 0.3, -2: 0.5, -3: 0.4}
    monkeypatch.setattr(supervising, "host_bytes", lambda p: sizes.get(p, 0) * wire.TOTAL_BYTES)
    monkeypatch.setattr(supervisor, "_end", lambda pid, _: supervisor._workers.pop(pid))
    supervisor._limit_memory()
    assert list(supervisor._workers) == [-1, -3]


def test_a_killed_worker_fails_only_its_own_sequences_and_only_once(pool):
    doomed = opened(pool, "start: /a+/")
    [worker] = workers(pool)
    other = opened(pool, "start: /b+/")
    worker.kill()
    doomed.advance(*ids("a"))
    other.advance(*ids("b"))
    assert allowed([doomed, other]) == [[], [{*ids("b"), EOS}]]
    assert doomed.late and "ended with status -9" in doomed.failure
    assert opened(pool, "start: /a+/").ready


def test_the_file_is_read_at_the_start_and_again_only_by_a_new_supervisor(
    tokenizer_folder, tmp_path
):
    shutil.copy(tokenizer_folder / "tokenizer.json", tmp_path)
    pool = Pool(tmp_path, 300, [EOS])
    opened(pool, 'start: "a"')
    (tmp_path / "tokenizer.json").unlink()
    assert opened(pool, 'start: "b"').ready
    pool._supervisor.kill()
    pool._supervisor.wait()
    assert "tokenizer.json" in opened(pool, 'start: "c"').failure
    pool.close()


@pytest.mark.parametrize("overlap", [False, True])
def test_a_late_mask_delays_only_its_own_request(pool, tiny, overlap):
    engine = make_engine(tiny("llama"))
    engine.overlap = overlap

    def start(name):
        request = Sequence(name, [1, 9], Sampling(max_tokens=12, seed=0))
        request.grammar = opened(pool, "start: /[a-z]{20}/")
        engine.scheduler.add(request)
        return request

    def run(request):
        until(pool, lambda: (engine.step(), request.ended)[1])
        return request.tokens

    expected = run(start("undisturbed"))
    held, plain = start("held"), Sequence("plain", [1], Sampling(max_tokens=30))
    [worker] = workers(pool)
    worker.suspend()
    try:
        engine.scheduler.add(plain)
        run(plain)
        assert held.generated == 1
        assert not engine.scheduler.schedule({})
    finally:
        worker.resume()
    assert run(held) == expected


@pytest.mark.parametrize(
    "grammar",
    [
        f"start: {lark.literal(QUOTED)}",
        {"const": MARKERS[0]},
        f"start: {lark.regex(QUOTED.replace('|', '[|]'))}",
        {"type": "string", "pattern": f"^{MARKERS[0].replace('|', '[|]')}$"},
    ],
)
def test_a_grammar_that_spells_a_marker_is_written_as_text(pool, grammar):
    state = opened(pool, grammar)
    for token in [*(each for letter in QUOTED for each in ids(letter)), EOS]:
        assert allowed([state]) == [[{token}]], state.failure
        state.advance(token)


@pytest.mark.parametrize("stop_tokens", [0, 128])
def test_a_full_queue_of_one_grammar_fits_the_messages(pool, stop_tokens):
    source, first = Source("start: /a+/", False), 200_000
    ends = [(EOS, *range(first, first + stop_tokens)) for _ in range(1200)]
    states = [pool.open(source, each) for each in ends]
    until(pool, lambda: all(state.ready or state.failure for state in states))
    assert allowed(states) == [[{*ids("a")}]] * len(states)


def test_the_longest_problems_of_a_whole_job_fit_a_message():
    matcher = SimpleNamespace(get_error=lambda: "😀" * 999 + "\nerror: " + "😀" * 999)
    problems = [matching._problem(matcher) for _ in range(wire.MOVES)]
    ours, theirs = wire.pair()
    with ours, theirs:
        wire.send(theirs, wire.Done(problems, 0.0))
        assert wire.receive(ours).results == problems


def test_a_worker_that_is_stopped_in_a_job_frees_its_memory_at_once(pool):
    state = opened(pool, "start: /a+/")
    state.advance(*ids("a"))
    state.worker.send()
    memory = weakref.ref(state.worker._shared)
    state.worker.stop()
    assert memory() is None


@pytest.mark.parametrize("owner", [Owner("other"), Owner(priority=-1), Owner(priority=1)])
def test_a_flood_of_new_grammars_does_not_hold_up_anothers_trial(pool, owner):
    flood = [pool.open(Source(f'start: "{n}"', False), (EOS,)) for n in range(40)]
    state = pool.open(Source('start: "a"', False), (EOS,), owner)
    pool.poll()
    assert state.worker.connection
    assert sum(each.worker.connection is not None for each in flood) == 1
