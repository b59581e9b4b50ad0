"""The highest rate of random arrivals that a server takes, in few trials."""

import math
from collections.abc import Callable
from dataclasses import asdict

from benchmarks.serving.trials import BETWEEN_TOKENS_SECONDS, FIRST_TOKEN_SECONDS, Trial

PRECISION = 1.04  # of the lowest rate that failed over the highest that passed
MOST_TRIALS = 8
# These only steer the search. They are from a simulation of 8B on an H200.
RATE_OVER_BURST = 1.6  # the highest rate, over the requests a second of a burst
RATE_A_SECOND = 0.06  # near it, a second more of waiting takes so much more rate
CAUTION = 0.975  # a trial that passes tells more than one that is stopped, so aim a little low


class Search:
    """One for all the servers of a part, so that each gains from what the last one showed."""

    def __init__(self) -> None:
        self._over_burst = RATE_OVER_BURST
        self._failed_at: dict[object, float] = {}  # by server

    def find(
        self, server: object, trial_at: Callable[[float], Trial], burst: Callable[[], float]
    ) -> dict:
        """A server that comes again has other settings. They begin at the rate that it failed at,
        and need no second trial if they fail there too."""
        if server in self._failed_at:
            trials = [trial_at(self._failed_at[server])]
            if trials[0].passed:
                _narrow(trials, trial_at)
        else:
            speed = burst()
            trials = [trial_at(CAUTION * self._over_burst * speed)]
            _narrow(trials, trial_at)
            self._over_burst = _estimate(trials) / speed
        passed, failed = _bounds(trials)
        if math.isfinite(failed):
            self._failed_at[server] = failed
        return {
            "requests_per_s": passed,
            "failed_per_s": failed if math.isfinite(failed) else None,
            "trials": list(map(asdict, trials)),
        }


def _narrow(trials: list[Trial], trial_at: Callable[[float], Trial]) -> None:
    while len(trials) < MOST_TRIALS:
        passed, failed = _bounds(trials)
        if failed <= passed * PRECISION * 1.001:
            return
        # A rate nearer than these to a known one could gain nothing more, and might gain less.
        least, most = passed * PRECISION, failed / PRECISION
        if least > most:
            trials.append(trial_at(math.sqrt(passed * failed)))
        else:
            trials.append(trial_at(min(max(CAUTION * _estimate(trials), least), most)))


def _bounds(trials: list[Trial]) -> tuple[float, float]:
    passed = max((trial.rate for trial in trials if trial.passed), default=0.0)
    return passed, min((trial.rate for trial in trials if not trial.passed), default=math.inf)


def _estimate(trials: list[Trial]) -> float:
    """From the highest rate that passed, or else from the lowest that failed."""
    passed, failed = _bounds(trials)
    nearest = next(trial for trial in trials if trial.rate == (passed or failed))
    # Had it gone on, the queue would have grown further.
    wait = nearest.first_token_p90_ms / 1e3 / max(nearest.share_sent, 0.6)
    factor = math.exp(RATE_A_SECOND * (FIRST_TOKEN_SECONDS - wait))
    if gap := nearest.between_tokens_p99_ms / 1e3:
        factor = min(factor, max(BETWEEN_TOKENS_SECONDS / gap, 0.7))
    return min(nearest.rate * factor, failed)
