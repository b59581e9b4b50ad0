"""What surrounds the sample kernel: masks, seeds and scores. Nothing here waits for the device."""

import hashlib
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ayaserver.contract import MIN_TEMPERATURE, Logprobs
from ayaserver.engine.execution.logits_processor import LogitsProcessor, Row
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.grammars.masks import fill_masks
from ayaserver.grammars.wire import mask_words
from ayaserver.kernels.sampling.params import LogitsChanges, SamplingParams
from ayaserver.layers.decoder import Decoder

GREEDY = SamplingParams(0.0, 0, 1.0, 0.0, 0)


class Scores(NamedTuple):
    """Log-probabilities of some rows, on their way to the host."""

    chosen: Tensor
    top_ids: Tensor
    top_values: Tensor

    @classmethod
    def of(cls, logprobs: Tensor, tokens: Tensor, alternatives: int) -> "Scores":
        top = logprobs.topk(min(alternatives, logprobs.shape[1]))
        chosen = logprobs.gather(1, tokens[:, None])[:, 0]
        return cls(download(chosen), download(top.indices), download(top.values))

    def read(self) -> list[Logprobs]:
        return [
            Logprobs(chosen, list(zip(ids, values, strict=True)))
            for chosen, ids, values in zip(*(part.tolist() for part in self), strict=True)
        ]


def download(tensor: Tensor) -> Tensor:
    """Start a copy to the host. It may be read once the device has got this far."""
    return tensor.to("cpu", non_blocking=True)


def params_for(sequence: Sequence, ahead: int = 0) -> SamplingParams:
    """Each position has its own seed, so neither batching nor preemption shifts the numbers."""
    sampling = sequence.sampling
    if sampling.temperature < MIN_TEMPERATURE:
        return GREEDY
    place = b"%d %d" % (sequence.seed, sequence.generated + ahead)
    seed = int.from_bytes(hashlib.blake2b(place, digest_size=6).digest())
    return SamplingParams(
        sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, seed
    )


class Prepared(NamedTuple):
    logits: Tensor
    finite: Tensor  # by row
    logprobs: Tensor | None  # before the logits processor
    alternatives: int
    changes: LogitsChanges | None
    params: list[SamplingParams]


class Chosen(NamedTuple):
    tokens: Tensor  # on the device
    checked: Tensor  # the same, with -1 where the logits were not finite
    downloaded: Tensor  # `checked`, on its way to the host
    logits: Tensor  # after the logits processor
    scores: Scores | None


class Sampler:
    def __init__(self, decoder: Decoder, max_running: int) -> None:
        self._decoder, self._device = decoder, decoder.head.device
        self._processor = LogitsProcessor(max_running, decoder.model.vocab_size, self._device)

    def masks(
        self, drafts: Mapping[Sequence, tuple[int, ...]]
    ) -> tuple[dict[Sequence, range], Tensor | None]:
        """Masks for each sequence's next token and along its draft, and which are whose.

        A sequence whose first mask is late gets none. Its token will be computed again.
        """
        grammars = [sequence.grammar for sequence in drafts if sequence.grammar]
        if not grammars:
            return {}, None
        *firsts, total = accumulate((1 + len(draft) for draft in drafts.values()), initial=0)
        words, pinned = mask_words(self._decoder.model.vocab_size), self._device.type == "cuda"
        host = torch.empty(total, words, dtype=torch.int32, pin_memory=pinned)
        counts = fill_masks(grammars, host.numpy(), list(drafts.values()))
        places = {}
        for sequence, first, count in zip(drafts, firsts, counts, strict=True):
            places[sequence] = range(first, first + count)
            if not count:
                host[first] = -1  # its row may be sampled all the same
        return places, host.to(self._device, non_blocking=True)

    def prepare(self, rows: list[Row], hidden: Tensor) -> Prepared:
        """All that needs no mask, so that it can be done while they are made."""
        logits = self._decoder.logits(hidden)
        wanted = [count for row in rows if (count := row.sequence.sampling.logprobs) is not None]
        return Prepared(
            logits=logits,
            finite=logits.sum(-1).isfinite(),
            logprobs=logits.log_softmax(-1) if wanted else None,
            alternatives=max(wanted, default=0),
            changes=self._processor.prepare(rows),
            params=[params_for(row.sequence, len(row.draft_tokens)) for row in rows],
        )

    def choose(self, prepared: Prepared, masks: Tensor | None) -> Chosen:
        logits, finite, logprobs, alternatives, changes, params = prepared
        kernels = self._decoder.kernels[str(self._device)]
        if changes:
            kernels.process_logits(
                logits, changes if masks is None else changes._replace(masks=masks)
            )
        tokens = kernels.sample(logits, params)
        scores = None if logprobs is None else Scores.of(logprobs, tokens, alternatives)
        checked = torch.where(finite, tokens, -1)
        return Chosen(tokens, checked, download(checked), logits, scores)
