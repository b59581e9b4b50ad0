"""How many requests a second one replica takes, and so how many replicas a load needs."""

import math
import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Literal

from ayaserver.planning.plan import Plan
from ayaserver.planning.simulation import Arrival, Load, Outcome, Replica, simulate
from ayaserver.planning.speed import Speed

HEADROOM = 0.8  # the share of its highest rate that a replica is given
PREFIX_READERS = 16  # the tokens in one task of the torch backend's attention
FILLING_REQUESTS, COUNTED = 400, 4  # a simulation counts this many times those that fill it
HALVINGS = 9
OFTEN_FULL = 0.05  # of the time
CACHE_GAIN = 1.1  # in rate from twice the cache, for the cache to be what binds

Bound = Literal["prefill", "decoding", "the cache"]


@dataclass(frozen=True, kw_only=True)
class Sizing:
    replicas: int
    highest_rate: float  # of one replica, in requests a second
    bound_by: Bound
    # With the load spread over `replicas`:
    first_token_seconds: float  # at p90
    token_seconds: float
    target_open_requests: int  # what a replica has open at its share of `highest_rate`


def replica_of(plan: Plan, speed: Speed, kv_cache_tokens: int, caches_prefixes: bool) -> Replica:
    return Replica(
        speed=speed,
        max_num_seqs=min(plan.max_num_seqs, plan.max_num_batched_tokens),
        max_num_batched_tokens=plan.max_num_batched_tokens,
        kv_cache_tokens=kv_cache_tokens,
        caches_prefixes=caches_prefixes,
        prefix_readers=PREFIX_READERS if plan.backend == "torch" else 1,
    )


def lone_seconds(replica: Replica, load: Load) -> float:
    """To the first token of a request that has the replica to itself."""
    return simulate(replica, load, [Arrival(0, 1)], 0).p90


def highest_rate(replica: Replica, load: Load, first_token_seconds: float) -> float:
    """The most requests a second, arriving at random, at which nine in ten are in time."""
    saturated = at_rate(replica, load, math.inf)
    low, high = 0.0, len(saturated.first_token_seconds) / saturated.seconds
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        in_time = at_rate(replica, load, middle).p90 <= first_token_seconds
        low, high = (middle, high) if in_time else (low, middle)
    return low


def replicas_for(rate: float, highest: float) -> int:
    return math.ceil(rate / (HEADROOM * highest))


def size(replica: Replica, load: Load, rate: float, first_token_seconds: float) -> Sizing | None:
    """None if no number of replicas is quick enough."""
    if not (highest := highest_rate(replica, load, first_token_seconds)):
        return None
    replicas = replicas_for(rate, highest)
    spread = at_rate(replica, load, rate / replicas)
    return Sizing(
        replicas=replicas,
        highest_rate=highest,
        bound_by=_bound(replica, load, highest, first_token_seconds),
        first_token_seconds=spread.p90,
        token_seconds=spread.token_seconds,
        target_open_requests=math.ceil(at_rate(replica, load, HEADROOM * highest).open_requests),
    )


def at_rate(replica: Replica, load: Load, rate: float) -> Outcome:
    places = replica.places(load)  # an overloaded replica works in waves, so count whole ones
    skipped = places * max(FILLING_REQUESTS // places, 3)
    count = skipped * (1 + COUNTED)
    arrivals = [Arrival(at / rate, load.output_tokens) for at in random_times(count, seed=0)]
    return simulate(replica, load, arrivals, skipped)


@cache
def random_times(count: int, seed: int) -> list[float]:
    """A Poisson process with exactly one arrival a second on average."""
    generator = random.Random(seed)
    times = list(accumulate(generator.expovariate(1) for _ in range(count)))
    return [at * count / times[-1] for at in times]


def _bound(replica: Replica, load: Load, highest: float, first_token_seconds: float) -> Bound:
    roomier = replace(replica, kv_cache_tokens=2 * replica.kv_cache_tokens)
    if highest_rate(roomier, load, first_token_seconds) > CACHE_GAIN * highest:
        return "the cache"
    at_limit = at_rate(replica, load, highest)
    if at_limit.full_share < OFTEN_FULL:
        return "prefill"  # first tokens wait only for other prompts
    return "prefill" if at_limit.prefill_share > 0.5 else "decoding"
