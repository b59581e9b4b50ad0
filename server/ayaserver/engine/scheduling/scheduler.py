"""Decides which tokens each step computes. It holds no tensors.

Each decoding sequence gets its token. Then, in the policy's order, prompts are prefilled in chunks
until the step's token budget is spent. A prompt that needs more steps leaves up to half of its
tokens to much shorter ones.
"""

from collections.abc import Collection, Mapping
from itertools import chain

from ayaserver.engine.scheduling.admission import Admission
from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.labels import Branch, LabelSequence
from ayaserver.engine.scheduling.logits_budget import LogitsBudget
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk, Step, has_drafts
from ayaserver.engine.scheduling.token_budget import TokenBudget

_LEAST_BRANCHES = 16  # that a step may hold, however few sequences may run


class Scheduler(Admission):
    def __init__(
        self, kv: KvManager, max_running: int, token_budget: TokenBudget, max_model_len: int
    ) -> None:
        super().__init__(kv, min(max_running, token_budget.most))
        self.token_budget, self._max_model_len = token_budget, max_model_len
        self.logits_budget: int | None = None  # tokens with logits for a request, while others wait
        self.awaits_drafts = False  # the unread step has trees

    def schedule(self, drafts: Mapping[Sequence, int]) -> Step | None:
        """The next step, with as many of the offered draft tokens as fit.

        A plain step takes its positions from the host. So while earlier draft tokens are unread,
        there is only a step of trees, or None.
        """
        for sequence in list(self.running):
            self.make_room(sequence)
        step = self._trees(drafts) if drafts else None
        if not step and self.awaits_drafts:
            return None
        step = step or self._plain()
        self.policy.age((chunk.sequence for chunk in step), chain(self.running, self.waiting))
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
        if any(self.prefills(())):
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
        streaming = any(not (each.in_prefill or each.awaits_last_token) for each in self.running)

        def serve(sequence: Sequence, most: int) -> int:
            if not (tokens := budget.prefill_tokens(sequence, most)):
                return 0
            served.add(sequence)
            prefills.extend(new := self._prefill(sequence, tokens, len(prefills)))
            return sum(chunk.num_tokens for chunk in new)

        for sequence in self.prefills(served):
            # Counted late, since a newcomer may have preempted some.
            decoding = sum(bool(each.blocks) for each in budget.decodes)
            allowed = self.token_budget.for_prefills(decoding, streaming)
            if sequence.uncomputed > allowed - spent:
                half, overtakers = (spent + allowed) // 2, self.overtakers(sequence, served)
                while spent < half and (short := next(overtakers, None)):
                    spent += serve(short, half - spent)
            spent += serve(sequence, allowed - spent)
            if spent == allowed:
                break
        for chunk in prefills:
            if isinstance(chunk.sequence, Branch):  # steps run in order, so the next may have them
                self.kv.pool.release(chunk.sequence.borrowed)
        decodes = [self._advance(sequence, 1) for sequence in budget.decodes if sequence.blocks]
        return decodes + sorted(prefills, key=lambda chunk: chunk.num_tokens > 1)

    def _logits_budget(self) -> LogitsBudget:
        due = [sequence for sequence in self.running if sequence.can_decode]
        present = chain(self.running, self.waiting.one_of_each_request())
        return LogitsBudget(self.logits_budget, due, present)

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
        most = max(self.max_running, _LEAST_BRANCHES) - chunks_so_far
        return [
            Chunk(branch, start, branch.computed, samples=False, copy=branch.copy)
            for branch, start in sequence.branch(self.kv.pool, self.kv.block_tokens, tokens, most)
        ]
