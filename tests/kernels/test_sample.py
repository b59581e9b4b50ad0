"""The samplers and their start-up check: on the GPU if there is one, else under the interpreter."""

import itertools
from functools import cache

import pytest
import torch

from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import MismatchError, check_kernel
from ayaserver.kernels.sampling import reference
from ayaserver.kernels.sampling.cutoff import CHUNK, LOWEST_KEY, raise_floors
from ayaserver.kernels.sampling.params import SamplingParams
from ayaserver.kernels.sampling.rules import verdicts
from ayaserver.kernels.sampling.sample import _race, sample
from ayaserver.kernels.suite import Kernels

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
ODDS = torch.tensor([0.5, 0.25, 0.13, 0.06, 0.06])
TOKENS = [4099, 3, 4095, 77, 4199]  # in two chunks, the first two at the same place in theirs
TEMPERATURE = 0.3

both_samplers = pytest.mark.parametrize(
    "sampler", [reference.sample, sample], ids=["reference", "triton"]
)


def changing(**settings):
    return lambda logits, params: reference.sample(logits, [d._replace(**settings) for d in params])


def heating(temperature):
    def sampler(logits, params):
        params = [d._replace(temperature=d.temperature and temperature(d)) for d in params]
        return reference.sample(logits, params)

    return sampler


def seeding(seeds):
    def sampler(logits, params):
        params = [d._replace(seed=seed) for d, seed in zip(params, seeds(), strict=False)]
        return reference.sample(logits, params)

    return sampler


def uniform_among_the_allowed(logits, params):
    allowed = torch.zeros_like(logits)
    for row, kept, draw in zip(logits, allowed, params, strict=True):
        weights, order = (
            ((row - row.max()) / (draw.temperature or 1e-9)).exp().sort(descending=True)
        )
        weights = weights[weights >= draw.min_p][: draw.top_k or None]
        count = (weights.cumsum(0) - weights <= draw.top_p * weights.sum()).sum()
        kept[order[: count if draw.temperature else 1]] = 1
    return reference.sample(
        allowed.log(), [SamplingParams(1.0, 0, 1.0, 0.0, d.seed) for d in params]
    )


WRONG = {
    "uniform": (uniform_among_the_allowed, "temperature"),
    "greedy": (changing(temperature=0.0), "temperature"),
    "no temperature": (heating(lambda draw: 1.0), "temperature"),
    "twice as hot": (heating(lambda draw: draw.temperature * 2), "temperature"),
    "half as hot": (heating(lambda draw: draw.temperature / 2), "temperature"),
    "no top_k": (changing(top_k=0), "top_k"),
    "no top_p": (changing(top_p=1.0), "top_p"),
    "no min_p": (changing(min_p=0.0), "min_p"),
    "one seed": (changing(seed=0), "temperature"),
    "seeded by row": (seeding(itertools.count), "seed"),
    "unseeded": (seeding(lambda seeds=itertools.count(): seeds), "seed"),  # noqa: B008
}


@pytest.mark.parametrize("fault", WRONG)
def test_the_start_up_check_refuses_a_wrong_sampler(fault):
    sampler, rule = WRONG[fault]
    assert not verdicts(sampler, 4200, DEVICE)[rule]
    with pytest.raises(MismatchError):
        check_kernel("sample", Kernels(sample=sampler), Cases(device=DEVICE, vocab_size=4200))


@pytest.mark.parametrize("vocab", [64, 300, 256000])
def test_the_reference_keeps_every_rule(vocab):
    assert all(verdicts(reference.sample, vocab, DEVICE).values())


def test_the_kernel_passes_its_start_up_check():
    vocab = 300 if DEVICE.type == "cpu" else 256000
    check_kernel("sample", Kernels(sample=sample), Cases(device=DEVICE, vocab_size=vocab))


def draw(sampler, seeds, present=5, **limits):
    logits = torch.full((4200,), -torch.inf)
    logits[TOKENS[:present]] = ODDS[:present].log() * TEMPERATURE + 0.5  # of both signs
    params = [SamplingParams(TEMPERATURE, 0, 1.0, 0.0, seed)._replace(**limits) for seed in seeds]
    return sampler(logits.to(DEVICE).repeat(len(params), 1), params).tolist()


@cache
def unlimited(sampler):
    """The token for each seed."""
    return draw(sampler, range(100 if DEVICE.type == "cpu" and sampler is sample else 4000))


@both_samplers
def test_tokens_are_drawn_as_often_as_their_odds_say(sampler):
    drawn = unlimited(sampler)
    assert set(drawn) == set(TOKENS)
    counts, expected = torch.tensor([drawn.count(token) for token in TOKENS]), len(drawn) * ODDS
    assert ((counts - expected) ** 2 / expected).sum() < 18  # chi-squared


def test_the_races_times_are_exponential():
    """Uniform ones would shift the odds by less than the interpreter's few params can show."""
    chunks = 24
    logits = torch.full((chunks * CHUNK.value,), -torch.inf, device=DEVICE)
    logits[:: CHUNK.value] = 0  # one runner in each chunk
    speeds, seeds = logits.new_empty(chunks), torch.tensor([0], device=DEVICE)
    _race[(chunks, 1)](
        logits=logits,
        shaping=logits.new_tensor([0, 1, 0]),
        floors=torch.full_like(seeds, LOWEST_KEY).int(),
        goals=logits.new_zeros(1),
        seeds=seeds,
        speeds=speeds,
        winners=seeds.new_empty(chunks),
        VOCAB=len(logits),
    )
    shares = (-1 / speeds.cpu()).exp().sort().values  # evenly spread, if the times are right
    assert (shares - torch.linspace(0, 1, chunks)).abs().max() < 0.3


@both_samplers
@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        ({"top_k": 2}, 2),
        ({"top_k": 4}, 5),  # the fourth and fifth are tied
        ({"top_p": 0.8}, 3),
        ({"top_k": 3, "top_p": 0.8}, 2),  # of what top_k leaves
        ({"min_p": 0.2}, 3),
    ],
    ids=str,
)
def test_a_limit_draws_as_if_the_other_tokens_were_absent(sampler, limits, kept):
    seeds = [unlimited(sampler).index(token) for token in TOKENS]  # one for each token to win
    drawn = draw(sampler, seeds, **limits)
    assert drawn == TOKENS[:kept] + (draw(sampler, seeds[kept:], kept) if kept < 5 else [])


@both_samplers
def test_nan_still_gives_a_token(sampler):
    logits = torch.full((1, 300), torch.nan, device=DEVICE)
    assert 0 <= sampler(logits, [SamplingParams(1.0, 5, 0.5, 0.1, 0)]).item() < 300


@pytest.mark.parametrize("by_count", [True, False])
def test_the_cutoff_is_the_logit_that_a_sort_finds(by_count):
    logits = torch.randn(4, 4200, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    ordered = logits.sort(descending=True).values
    sums = (torch.ones_like(ordered) if by_count else (ordered - ordered[:, :1]).exp()).cumsum(1)
    rows, last_kept = range(4), torch.tensor([1, 49, 2100, 3900])  # the last is negative
    goals = (sums[rows, last_kept - 1] + sums[rows, last_kept]) / 2
    shaping = torch.stack([ordered[:, 0], torch.ones_like(goals), torch.zeros_like(goals)], 1)
    lowest = torch.full((4,), LOWEST_KEY, dtype=torch.int32, device=DEVICE)
    keys = raise_floors(logits, shaping, lowest, goals, by_count)
    found = torch.where(keys < 0, keys ^ 0x7FFFFFFF, keys).view(torch.float32)
    assert torch.equal(found, ordered[rows, last_kept])
