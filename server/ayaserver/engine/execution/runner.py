"""Runs a step on the device. Only `Launched.read` waits for it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ayaserver.contract import Logprobs
from ayaserver.engine.execution.adjuster import UNUSED_ROW, Row
from ayaserver.engine.execution.graphs import Graphs
from ayaserver.engine.execution.inputs import StepShape
from ayaserver.engine.execution.labels import LabelScores, copy_tails, score_labels
from ayaserver.engine.execution.routing import Routing, runs_of
from ayaserver.engine.execution.sampler import Chosen, Sampler, Scores, download
from ayaserver.engine.scheduling.request import Request
from ayaserver.engine.scheduling.scheduler import Chunk
from ayaserver.kernels.batch import upload
from ayaserver.layers.decoder import Decoder, on
from ayaserver.planning.plan import Plan
from ayaserver.sizes import KV_BLOCK_TOKENS, SCORING_TOKENS


class Sampled(NamedTuple):
    request: Request
    token: int
    logprobs: Logprobs | None
    finite: bool


@dataclass
class Launched:
    """A step's results, on their way to the host."""

    requests: list[Request] = field(default_factory=list)
    tokens: Tensor | None = None  # -1 where the logits were not finite
    scores: Scores | None = None
    prompt_scores: list[tuple[Request, Scores]] = field(default_factory=list)
    done: torch.cuda.Event | None = None
    choice: Chosen | None = None  # what stays on the device
    label_scores: list[LabelScores] = field(default_factory=list)

    @property
    def rows(self) -> dict[Request, int]:
        """Of a plain step: the row of each request that gets a token."""
        return {r: row for row, r in enumerate(self.requests) if r is not UNUSED_ROW.request}

    def read(self) -> Iterator[Sampled]:
        if self.done:
            self.done.synchronize()
        for request, scores in self.prompt_scores:
            request.prompt_logprobs += scores.read()
        for part in self.label_scores:
            part.read()
        tokens = [] if self.tokens is None else self.tokens.tolist()
        scored = self.scores.read() if self.scores else []
        for row, (request, token) in enumerate(zip(self.requests, tokens, strict=True)):
            wanted, logprobs = request.sampling.logprobs, None
            if wanted is not None:
                logprobs = Logprobs(scored[row].chosen, scored[row].top[:wanted])
            finite = token >= 0 and (
                request.generated > 0
                or all(math.isfinite(entry.chosen) for entry in request.prompt_logprobs)
            )
            yield Sampled(request, token, logprobs, finite)


class Runner:
    def __init__(self, decoder: Decoder, plan: Plan) -> None:
        self.decoder = decoder
        self.sampler = Sampler(decoder, plan.max_num_seqs)
        self.graphs: Graphs | None = None
        self.table_blocks = -(-plan.max_model_len // KV_BLOCK_TOKENS)
        # The tokens last sampled stay on the device, as the next step's input.
        device = decoder.embeddings.device
        self.last_tokens = torch.zeros(plan.max_num_seqs, dtype=torch.int32, device=device)
        self._awaited: dict[Request, int] = {}
        self._routing = Routing(decoder.lora_pool.names)

    def forward(self, chunks: Sequence[Chunk]) -> Tensor:
        copy_tails(self.decoder, chunks)
        hidden = self.graphs.replay(chunks, self._awaited) if self.graphs else None
        if hidden is not None:
            return hidden
        shape = StepShape(sum(chunk.rows for chunk in chunks), len(chunks), self.table_blocks)
        routing = self._routing.needed_by(chunks)
        packed = routing.prepend(shape.pack(chunks, self._awaited), shape.rows, runs_of(chunks))
        groups, packed = routing.split(upload(packed, self.last_tokens.device), shape.rows)
        ids, batch = shape.unpack(packed, chunks, self.last_tokens)
        return self.decoder.forward(ids, replace(batch, groups=groups))

    def sample(self, chunks: Sequence[Chunk], hidden: Tensor) -> Launched:
        """Call this once the step before has been read, since penalties and grammars need it."""
        launched, ends = Launched(), {}
        with on(hidden.device):
            for chunk, end in zip(chunks, accumulate(chunk.rows for chunk in chunks), strict=True):
                request = chunk.request
                if not request.blocks:  # it has ended, or starts again
                    continue
                if request.is_scoring:
                    launched.prompt_scores += self._score(chunk, hidden[end - chunk.rows : end])
                if chunk.samples:
                    ends[request] = end
            launched.label_scores += score_labels(self.decoder, chunks, hidden)
            if ends:
                self._choose(launched, list(ends), pick(hidden, [end - 1 for end in ends.values()]))
            launched.done = mark(hidden.device)
        self._awaited = launched.rows
        for request in self._awaited:
            request.awaits_token = True
        return launched

    def _choose(self, launched: Launched, requests: list[Request], hidden: Tensor) -> None:
        masked = {r: index for index, r in enumerate(r for r in requests if r.grammar)}
        prepared = self.sampler.prepare([Row(r, masked.get(r, -1)) for r in requests], hidden)
        places, masks = self.sampler.masks(dict.fromkeys(masked, ()))
        launched.choice = choice = self.sampler.choose(prepared, masks)
        launched.tokens, launched.scores = download(choice.checked), choice.scores
        self.last_tokens[: len(requests)] = choice.tokens
        launched.requests = [r if places.get(r, True) else UNUSED_ROW.request for r in requests]

    def _score(self, chunk: Chunk, hidden: Tensor) -> Iterator[tuple[Request, Scores]]:
        """Each row predicts the next prompt token. Rows scored before a preemption are skipped."""
        request = chunk.request
        alternatives = request.sampling.prompt_logprobs or 0
        last = min(chunk.end, request.prompt_length - 1)
        for start in range(request.scored, last, SCORING_TOKENS):
            end = request.scored = min(start + SCORING_TOKENS, last)
            following = upload(torch.tensor(request.tokens[start + 1 : end + 1]), hidden.device)
            rows = hidden[start - chunk.start : end - chunk.start]
            yield (
                request,
                Scores.of(self.decoder.logits(rows).log_softmax(-1), following, alternatives),
            )


def pick(hidden: Tensor, rows: list[int]) -> Tensor:
    """`rows` rise, and are usually the first ones."""
    in_order = rows[-1] == len(rows) - 1
    return hidden[: len(rows)] if in_order else hidden[upload(torch.tensor(rows), hidden.device)]


def mark(device: torch.device) -> torch.cuda.Event | None:
    """An event that passes when the current device has done all that was asked so far."""
    if device.type != "cuda":
        return None
    event = torch.cuda.Event()
    event.record()
    return event
