"""Decides which tokens each step computes. It holds no tensors.

Each decoding sequence gets its token. Then, in the policy's order, prompts are prefilled in chunks
until the step's token budget is spent.
"""

import math
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.labels import Branch, LabelSequence
from ayaserver.engine.scheduling.logits_budget import LogitsBudget
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk, Step, has_drafts
from ayaserver.policy import Policy

_LEAST_BRANCHES = 16  # that a step may hold, however few sequences may run


@dataclass
class Counts:
    """The fields of `Stats` that run from the start."""

    preemptions: int = 0
    prefix_queries: int = 0
    prefix_hits: int = 0
    drafts: int = 0
    draft_tokens: int = 0
    accepted_tokens: int = 0


class Scheduler:
    def __init__(
        self, kv: KvManager, max_running: int, token_budget: int, max_model_len: int
    ) -> None:
        self.kv, self.counts = kv, Counts()
        self.policy: Policy[Sequence] = Policy()
        self.logits_budget: int | None = None  # tokens with logits for a request, while others wait
        self.running: list[Sequence] = []
        self.waiting: deque[Sequence] = deque()
        self.awaits_drafts = False  # the unread step has trees
        self._token_budget, self._max_model_len = token_budget, max_model_len
        self._max_running = min(max_running, token_budget)

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def end(self, sequence: Sequence) -> None:
        sequence.ended = True
        if sequence in self.running:
            self.running.remove(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)
        self.kv.release(sequence)

    def retry(self, sequence: Sequence) -> bool:
        """After NaN: recompute a sequence that reused blocks, which another may have spoiled."""
        self.kv.pool.forget(sequence.blocks)
        if not sequence.reused_blocks or sequence.distrusts_cache:
            return False
        sequence.distrust_cache()
        if sequence.blocks:
            self._preempt(sequence)
        return True

    def schedule(self, drafts: Mapping[Sequence, int]) -> Step | None:
        """The next step, with as many of the offered draft tokens as fit.

        A plain step takes its positions from the host. So while earlier draft tokens are unread,
        there is only a step of trees, or None.
        """
        for sequence in list(self.running):
            self._make_room(sequence)
        step = self._trees(drafts) if drafts else None
        if not step and self.awaits_drafts:
            return None
        step = step or self._plain()
        self.policy.age((chunk.sequence for chunk in step), (*self.running, *self.waiting))
        return step

    def launched(self, step: Step, late: Collection[Sequence]) -> None:
        """The device is sampling `step`. A sequence whose mask was `late` gets no token from it."""
        self.awaits_drafts = has_drafts(step)
        for chunk in step:
            sequence = chunk.sequence
            if sequence in late:
                sequence.computed -= 1
            elif chunk.samples and sequence.blocks:  # else it has ended, or starts again
                sequence.awaits_token, sequence.unread_drafts = True, chunk.draft_tokens
                self.counts.drafts += chunk.draft_tokens > 0
                self.counts.draft_tokens += chunk.draft_tokens

    def _trees(self, drafts: Mapping[Sequence, int]) -> Step | None:
        """None unless the step has only decodes, and some of their draft tokens fit."""
        if any(self._prefills(())):
            return None
        decodes = self._logits_budget().decodes
        if any(sequence not in drafts for sequence in decodes):
            return None
        fitting = {sequence: self._reserve(sequence, drafts[sequence]) for sequence in decodes}
        if not any(fitting.values()):
            return None
        return [self._advance(sequence, 1, count) for sequence, count in fitting.items()]

    def _reserve(self, sequence: Sequence, offered: int) -> int:
        """The draft tokens that the context and the free blocks allow, with room for one more."""
        length = sequence.length + sequence.unread_drafts
        wanted = sequence.prompt_length + sequence.sampling.max_tokens - sequence.length
        tokens = min(1 + offered, wanted, self._max_model_len - length)
        return tokens - 1 if tokens > 1 and self.kv.grow(sequence, length + tokens) else 0

    def _plain(self) -> Step:
        served: set[Sequence] = set()
        prefills: Step = []
        budget, spent = self._logits_budget(), 0
        for sequence in self._prefills(served):
            # Counted late, since a newcomer may have preempted some.
            left = self._token_budget - spent - sum(bool(each.blocks) for each in budget.decodes)
            if tokens := budget.prefill_tokens(sequence, left):
                served.add(sequence)
                prefills += (new := self._prefill(sequence, tokens, len(prefills)))
                spent += (tokens := sum(chunk.num_tokens for chunk in new))
                if tokens == left:
                    break
        for chunk in prefills:
            if isinstance(chunk.sequence, Branch):  # steps run in order, so the next may have them
                self.kv.pool.release(chunk.sequence.borrowed)
        decodes = [self._advance(sequence, 1) for sequence in budget.decodes if sequence.blocks]
        return decodes + sorted(prefills, key=lambda chunk: chunk.num_tokens > 1)

    def _logits_budget(self) -> LogitsBudget:
        due = [sequence for sequence in self.running if sequence.can_decode]
        return LogitsBudget(self.logits_budget, due, (*self.running, *self.waiting))

    def _prefills(self, served: Collection[Sequence]) -> Iterator[Sequence]:
        """Sequences in prefill, and newcomers, which are admitted only as they are asked for."""
        level = self.policy.level
        # A preempted sequence's unread step may accept drafts, whose keys went with its blocks.
        waited = {sequence for sequence in self.waiting if not sequence.awaits_token}
        for sequence in sorted((each for each in self.running if each.in_prefill), key=level):
            while newcomer := self._admit_next(waited, served, before=level(sequence)):
                yield newcomer
            if sequence.blocks:
                yield sequence
        while newcomer := self._admit_next(waited, served, before=math.inf):
            yield newcomer

    def _admit_next(
        self, waited: set[Sequence], served: Collection[Sequence], before: float
    ) -> Sequence | None:
        for sequence in self.policy.line(self.waiting, self.running) if waited else ():
            if sequence not in waited or self.policy.level(sequence) >= before:
                break
            while not self._admit(sequence):
                if not (other := self.policy.preempted_by(sequence, self.running, served)):
                    break
                self._preempt(other)
            else:
                waited.remove(sequence)
                return sequence
            if len(self.running) < self._max_running:
                break  # it lacks blocks, and would never get them if smaller sequences passed it
        return None

    def _admit(self, sequence: Sequence) -> bool:
        if len(self.running) >= self._max_running or not self.kv.admit(sequence):
            return False
        if sequence.cached_tokens is None:
            sequence.cached_tokens, sequence.started = sequence.computed, time.monotonic()
            self.counts.prefix_queries += sequence.prompt_length
            self.counts.prefix_hits += sequence.computed
        self.waiting.remove(sequence)
        self.running.append(sequence)
        return True

    def _make_room(self, sequence: Sequence) -> None:
        """Give `sequence` a block for its next token, unless it is the one to be preempted."""
        while sequence.blocks and not sequence.awaits_last_token:
            if self.kv.grow(sequence, sequence.length):
                return
            self._preempt(self.policy.last(self.running))

    def _preempt(self, sequence: Sequence) -> None:
        """It is recomputed later, except for the blocks that the prefix cache still has then."""
        self.running.remove(sequence)
        self.kv.release(sequence)
        self.waiting.appendleft(sequence)
        self.counts.preemptions += 1

    def _advance(self, sequence: Sequence, tokens: int, draft_tokens: int = 0) -> Chunk:
        start, end = sequence.computed, min(sequence.length, sequence.computed + tokens)
        sequence.computed = end
        # Each layer stores all keys before any token reads, so this very step may share them.
        self.kv.remember(sequence, start, min(end, len(sequence.tokens)))
        samples = end == sequence.length and not sequence.sampling.labels
        return Chunk(sequence, start, end, samples, draft_tokens, sequence.score_up_to(end))

    def _prefill(self, sequence: Sequence, tokens: int, chunks_so_far: int) -> Step:
        if not isinstance(sequence, LabelSequence) or sequence.computed < sequence.length:
            return [self._advance(sequence, tokens)]
        most = max(self._max_running, _LEAST_BRANCHES) - chunks_so_far
        return [
            Chunk(branch, start, branch.computed, samples=False, copy=branch.copy)
            for branch, start in sequence.branch(self.kv.pool, self.kv.block_tokens, tokens, most)
        ]
