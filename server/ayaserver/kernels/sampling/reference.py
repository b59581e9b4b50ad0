"""Logits processing and sampling in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ayaserver.kernels.sampling.params import LogitsChanges, SamplingParams


def process_logits(logits: Tensor, changes: LogitsChanges) -> None:
    """Change float32 logits in place."""
    rows, penalties, seen, biased, biases, draft_tokens, masks = changes
    for fields, factors in zip(rows.tolist(), penalties.tolist(), strict=True):
        row, request_slot, mask, first_bias, last_bias, first_draft, last_draft = fields
        x, (repetition, presence, frequency) = logits[row], factors
        x.index_add_(0, biased[first_bias:last_bias], biases[first_bias:last_bias])
        if request_slot >= 0:
            marks, path = seen[request_slot].int(), draft_tokens[first_draft:last_draft]
            marks[path] = marks[path].clamp(min=1)
            tokens = marks.index_add_(0, path, torch.ones_like(path)).nonzero()[:, 0]
            values, counts = x[tokens], marks[tokens] - 1
            values = torch.where(values > 0, values / repetition, values * repetition)
            x[tokens] = values - (counts > 0) * (presence + frequency * counts)
        if mask >= 0:
            bits = masks[mask, :, None] >> torch.arange(32, dtype=torch.int32, device=x.device)
            x.masked_fill_(bits.flatten()[: len(x)] & 1 == 0, -torch.inf)


def sample(logits: Tensor, params: Sequence[SamplingParams]) -> Tensor:
    """Choose a token for each row of float32 logits, after min_p, top_k and top_p in that order."""
    return torch.stack([_sample_row(row, each) for row, each in zip(logits, params, strict=True)])


def _sample_row(logits: Tensor, params: SamplingParams) -> Tensor:
    if params.temperature == 0:
        return logits.argmax()
    weights = ((logits - logits.max()) / params.temperature).exp()
    weights[weights < params.min_p] = 0
    if 0 < params.top_k < len(logits):
        weights[logits < logits.topk(params.top_k, sorted=False).values.min()] = 0
    if params.top_p < 1:
        weights[weights < _nucleus_floor(weights, params.top_p)] = 0
    generator = torch.Generator(logits.device).manual_seed(params.seed)
    # An exponential race: unlike a search of the running sum, rounding rarely changes its winner.
    times = -torch.rand(len(logits), generator=generator, device=logits.device).log()
    return (weights / times).argmax()


def _nucleus_floor(weights: Tensor, top_p: float) -> Tensor:
    """The least weight in the nucleus, found by ordering only as many as it may hold."""
    target, count = top_p * weights.sum(), 64
    while True:
        top = weights.topk(min(count, len(weights))).values
        short = int((top.cumsum(0) < target).sum())
        if short < len(top) or count >= len(weights):
            return top[min(short, len(top) - 1)]
        count *= 16
