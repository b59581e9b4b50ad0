"""Judges a sampler by what every right one does, since each draws its own random numbers.

The seeds are fixed, and fewer than one right sampler in 100,000 would be unlucky with them.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ayaserver.kernels.sampling.params import SamplingParams

LEADERS = 16  # the tokens that each limit leaves
EVEN = 0.5  # at this temperature, the best token is about as likely as all others together
HOT = 100.0  # at this one, all tokens are about equally likely


def verdicts(
    sample: Callable[[Tensor, Sequence[SamplingParams]], Tensor], vocab: int, device: torch.device
) -> dict[str, bool]:
    """Whether `sample` keeps each rule."""
    generator, lead = torch.Generator().manual_seed(0), EVEN * math.log(vocab)
    leaders = torch.randperm(vocab, generator=generator)[:LEADERS].tolist()
    logits = torch.rand(vocab, generator=generator) * -0.05
    logits[leaders] += 0.2
    logits[best := leaders[0]] = lead
    logits = logits.to(device)

    def tokens(params: Sequence[SamplingParams]) -> list[int]:
        return sample(logits.repeat(len(params), 1), params).tolist()

    def params(count: int, temperature: float, **limits: float) -> list[SamplingParams]:
        plain = (SamplingParams(temperature, 0, 1.0, 0.0, seed) for seed in range(count))
        return [each._replace(**limits) for each in plain]  # type: ignore[arg-type]

    limits = {
        "top_k": LEADERS,
        "top_p": (LEADERS - 0.5) / vocab,
        "min_p": math.exp((0.1 - lead) / HOT),
    }
    even = tokens(params(32, EVEN))
    mixed = [each for name, limit in limits.items() for each in params(5, HOT, **{name: limit})]
    *limited, greedy, cold, again = tokens(
        [*mixed, *params(1, 0.0), *params(1, EVEN / 8, top_k=LEADERS), mixed[1]]
    )
    kept = {name: set(limited[5 * n : 5 * n + 5]) for n, name in enumerate(limits)}
    return {
        "range": all(0 <= token < vocab for token in even),
        "temperature": greedy == cold == best and 4 <= even.count(best) <= 28,
        "seed": again == limited[1] and tokens(params(6, EVEN)[::-1]) == even[5::-1],
    } | {name: {best} != found <= set(leaders) for name, found in kept.items()}
