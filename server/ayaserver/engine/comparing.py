"""Compares two models' predictions, with only one of them in memory at a time.

A model leaves behind its final hidden states and its output head. They give its logits again, and
for Aya take a sixtieth of their room.
"""

import gc
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.contract import Sampling
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.scheduling.blocks import SPARE_BLOCK
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk
from ayaserver.engine.starting.start import start_engine
from ayaserver.protocol.messages import Start
from ayaserver.settings import Settings
from ayaserver.sizes import SCORING_TOKENS, blocks_for

Passages = list[list[int]]  # of one text; each token but a passage's first is scored
Advance = Callable[[int], None]  # by a number of tokens


@dataclass(frozen=True)
class Trace:
    hidden: list[Tensor]  # on the host, for each text: [scored tokens, hidden size]
    head: Tensor
    logit_scale: float

    def to(self, device: torch.device) -> "Trace":
        return replace(self, head=self.head.to(device))

    def logprobs(self, text: int) -> Iterator[Tensor]:
        for rows in self.hidden[text].split(SCORING_TOKENS):
            logits = functional.linear(rows.to(self.head.device), self.head)
            yield logits.float().mul_(self.logit_scale).log_softmax(-1)


@dataclass(frozen=True)
class Difference:
    tokens: int
    perplexity: float
    compared_perplexity: float
    kl_divergence: float  # KL(first ‖ compared), in nats for each token
    same_top_token: float  # a share


def passages_of(ids: list[int], length: int, bos: int | None) -> list[list[int]]:
    """Every token but the first is scored once. Without BOS, passages overlap by a token."""
    starts = range(0, len(ids) - 1, length - 1)
    return [[ids[at] if bos is None else bos, *ids[at + 1 : at + length]] for at in starts]


def for_scoring(settings: Settings) -> Settings:
    """One passage of `max_model_len` at a time, in one step."""
    length = settings.max_model_len
    return replace(
        settings,
        backend="torch",
        kv_cache_tokens=length,
        max_num_batched_tokens=length,
        max_num_seqs=1,
        enforce_eager=True,
        speculation="off",
    )


def start_scorer(settings: Settings, checkpoint: Checkpoint) -> Runner:
    free_memory()
    start = Start(for_scoring(settings), checkpoint, frozenset())
    return start_engine(start, lambda _: None)[0].runner


def free_memory() -> None:
    """Give back what an earlier model held, or the plan would take it for another process's."""
    gc.collect()
    torch.cuda.empty_cache()


@torch.inference_mode()
def trace(runner: Runner, texts: list[Passages], advance: Advance = lambda _: None) -> Trace:
    decoder = runner.decoder

    def states(passages: Passages) -> Tensor:
        shape = sum(len(passage) - 1 for passage in passages), decoder.model.hidden_size
        hidden, row = torch.empty(shape, dtype=decoder.dtype), 0
        for passage in passages:
            sequence, count = Sequence("", passage, Sampling(max_tokens=0)), len(passage) - 1
            sequence.blocks = [SPARE_BLOCK + 1 + n for n in range(blocks_for(count))]
            whole = Chunk(sequence, 0, count, samples=False, scored=range(count))
            hidden[row : row + count] = runner.forward([whole])[:count]
            row += count
            advance(count)
        return hidden

    return Trace([states(text) for text in texts], decoder.head, decoder.model.logit_scale)


@torch.inference_mode()
def difference(
    first: Trace, compared: Trace, text: int, passages: Passages, advance: Advance = lambda _: None
) -> Difference:
    """Both heads must be on one device."""
    following = torch.tensor([token for passage in passages for token in passage[1:]])
    pieces = following.to(first.head.device)[:, None].split(SCORING_TOKENS)
    totals = torch.zeros(4, dtype=torch.float64)
    for ids, p, q in zip(pieces, first.logprobs(text), compared.logprobs(text), strict=True):
        figures = p.gather(1, ids), q.gather(1, ids), p.exp() * (p - q), p.argmax(1) == q.argmax(1)
        totals += torch.stack([figure.sum().double() for figure in figures]).cpu()
        advance(len(ids))
    own, other, divergence, same = (totals / len(following)).tolist()
    return Difference(len(following), math.exp(-own), math.exp(-other), max(divergence, 0.0), same)
