"""Random arrivals: the trace, a trial's verdict, and the search, on a simulated server."""

import statistics
from dataclasses import replace
from itertools import pairwise

import pytest

from benchmarks.serving.rounds import Reply
from benchmarks.serving.search import MOST_TRIALS, RATE_OVER_BURST, Search
from benchmarks.serving.trials import Referee
from benchmarks.serving.workloads import RandomArrivals
from tests.benchmarks.simulated import ARRIVALS, Simulated


def test_every_rate_gets_the_same_poisson_trace_after_the_lead_in():
    slow, fast = (replace(ARRIVALS, rate=rate).delays() for rate in (4, 8))
    assert slow == [2 * delay for delay in fast] == sorted(slow)
    gaps = [b - a for a, b in pairwise(fast[ARRIVALS.lead_in :])]
    assert len(gaps) == 199 and statistics.mean(gaps) == pytest.approx(1 / 8, rel=0.02)
    assert statistics.stdev(gaps) == pytest.approx(1 / 8, rel=0.15)


def judged(replies, now=100.0):
    referee = Referee(RandomArrivals("", 11, 8, 11, lead_in=1))
    lead_in = Reply(0.0, [9.0, 19.0])
    for tokens in (2, 11):  # it sees each stream grow
        so_far = [replace(reply, arrivals=reply.arrivals[:tokens]) for reply in replies]
        is_over = referee.is_over(now, [lead_in, *so_far])
    return is_over, referee.verdict()


def stream(wait, pause=0.01):
    return Reply(0.0, [wait, wait + 0.01, *(wait + 0.01 + pause + n / 100 for n in range(9))])


@pytest.mark.parametrize(
    ("odd", "passed", "figures"),
    [
        ([stream(3)], True, (1000, 10)),
        ([stream(3), stream(2.6)], False, (2600, 10)),
        ([stream(1, pause=0.2)], True, (1000, 10)),
        ([stream(1, pause=0.2), stream(1, pause=0.15)], False, (1000, 150)),
    ],
)
def test_a_tenth_may_wait_and_a_hundredth_may_pause(odd, passed, figures):
    is_over, trial = judged(odd + [stream(1)] * (10 - len(odd)))
    assert is_over and trial.passed == passed and not trial.stopped_early
    assert (trial.first_token_p90_ms, trial.between_tokens_p99_ms) == pytest.approx(figures)


def test_a_trial_is_stopped_only_once_it_has_surely_failed():
    assert not judged([Reply(0.0), Reply(0.0)], now=2.4)[0]
    assert not judged([Reply(0.0), stream(1, pause=0.2)], now=9)[0]
    for replies in ([Reply(0.0), Reply(0.0)], [stream(1, pause=0.2)] * 2):
        is_over, trial = judged(replies, now=2.6)
        assert is_over and trial.stopped_early and not trial.passed


def test_an_answer_that_ends_early_spoils_the_trial():
    with pytest.raises(RuntimeError, match="did not have its 11 tokens"):
        judged([Reply(0.0, [1.0], tokens=1)])


FAST = Simulated(1024, 2.7e-3, 16e-6, 60e-6)


def test_the_search_closes_in_within_four_trials_a_server():
    search = Search()
    for server in (FAST, Simulated(), Simulated(1024, decode_seconds=90e-6)):
        found = search.find(server, server.trial_at, server.burst)
        passed, failed = found["requests_per_s"], found["failed_per_s"]
        assert passed < failed <= 1.041 * passed and len(found["trials"]) <= 4
        assert all(trial["passed"] == (trial["rate"] <= passed) for trial in found["trials"])


@pytest.mark.parametrize("error", [0.7, 1.4])
def test_the_search_recovers_from_a_poor_guess(error):
    found = Search().find("a", Simulated().trial_at, lambda: error * 9.3 / RATE_OVER_BURST)
    assert found["requests_per_s"] < found["failed_per_s"] <= 1.041 * found["requests_per_s"]


def test_the_rate_found_is_near_one_that_the_server_can_hold():
    server = Simulated()
    rate = Search().find(server, server.trial_at, server.burst)["requests_per_s"]
    assert server.trial_at(0.88 * rate, requests=2000).passed
    assert server.trial_at(1.15 * rate, requests=200, lead_in=0).passed  # hence the lead-in


def test_other_settings_begin_where_the_first_failed_and_go_on_only_if_they_pass():
    search, first = Search(), Simulated()
    failed = search.find("a", first.trial_at, first.burst)["failed_per_s"]
    found = search.find("a", Simulated(step_tokens=8192).trial_at, None)
    assert [trial["rate"] for trial in found["trials"]] == [failed]
    assert found["requests_per_s"] == 0
    found = search.find("a", Simulated(decode_seconds=110e-6).trial_at, None)
    assert found["trials"][0]["rate"] == failed < found["requests_per_s"]


def test_a_server_whose_steps_are_too_long_has_no_rate():
    server = Simulated(step_seconds=0.11)
    found = Search().find(server, server.trial_at, server.burst)
    assert found["requests_per_s"] == 0 and len(found["trials"]) == MOST_TRIALS
