"""Which sequences run and which wait, by the policy and the room in the cache."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.queue import Queue
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.policy import Policy, Running


@dataclass
class Counts:
    """The fields of `Stats` that run from the start."""

    preemptions: int = 0
    prefix_queries: int = 0
    prefix_hits: int = 0
    drafts: int = 0
    draft_tokens: int = 0
    accepted_tokens: int = 0


class Admission:
    def __init__(self, kv: KvManager, max_running: int) -> None:
        self.kv, self.counts, self.max_running = kv, Counts(), max_running
        self.policy: Policy[Sequence] = Policy()
        self.running: Running[Sequence] = Running()
        self.waiting = Queue(self.running)
        self._gave_way: set[Sequence] = set()  # to this step's newcomers

    def add(self, sequence: Sequence) -> None:
        self.waiting.add(sequence)

    def end(self, sequence: Sequence) -> None:
        sequence.ended = True
        if sequence in self.running:
            self.running.remove(sequence)
        self.waiting.discard(sequence)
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

    def make_room(self, sequence: Sequence) -> None:
        """Give `sequence` a block for its next token, unless it is the one to be preempted."""
        while sequence.blocks and not sequence.awaits_last_token:
            if self.kv.grow(sequence, sequence.length):
                return
            self._preempt(self.policy.last(self.running))

    def prefills(self, served: Collection[Sequence]) -> Iterator[Sequence]:
        """Sequences in prefill, and newcomers, which are admitted only as they are asked for."""
        level = self.policy.level
        self._gave_way.clear()
        for sequence in sorted((each for each in self.running if each.in_prefill), key=level):
            while newcomer := self._admit_next(served, before=level(sequence)):
                yield newcomer
            if sequence.blocks and sequence not in served:
                yield sequence
        while newcomer := self._admit_next(served, before=math.inf):
            yield newcomer

    def overtakers(self, long: Sequence, served: Collection[Sequence]) -> Iterator[Sequence]:
        """Prompts as urgent as `long`, with at most half as much left to compute, shortest first.

        Below that, sharing the steps equally shortens the two's mean wait for a first token.
        A boost does not count here, or it would hold up all other prompts for a whole prefill.
        """
        priority, most = long.sampling.priority, long.uncomputed // 2
        prefills = [sequence for sequence in self.running if sequence.in_prefill]
        tried = set(served)
        while True:
            left: dict[Sequence, float] = {s: s.uncomputed for s in prefills if s not in tried}
            for sequence in self._next_and_shortest(long):
                left[sequence] = self.kv.tokens_to_compute(sequence, prefills)
            short = [s for s in left if left[s] <= most and self.policy.level(s) <= priority]
            for sequence in sorted(short, key=left.__getitem__):
                if sequence in self.running:
                    break
                if self._admit(sequence):
                    prefills.append(sequence)
                    break
            else:
                return
            tried.add(sequence)
            yield sequence

    def _next_and_shortest(self, long: Sequence) -> list[Sequence]:
        """The waiting sequences that may overtake. None may while a more urgent one lacks room."""
        line = self._line() if len(self.running) < self.max_running else []
        level = self.policy.level
        if not line or not level(long) <= level(line[0]) <= long.sampling.priority:
            return []
        return list(filter(self._may_start, (line[0], self.waiting.shortest())))

    def _line(self) -> list[Sequence]:
        few = self.waiting.shortlist(self.policy.boosted, len(self.running) >= self.max_running)
        return self.policy.line(few, self.running) if len(few) > 1 else few

    def _may_start(self, sequence: Sequence) -> bool:
        # A preempted sequence's unread step may accept drafts, whose keys went with its blocks.
        return not sequence.awaits_token and sequence not in self._gave_way

    def _admit_next(self, served: Collection[Sequence], before: float) -> Sequence | None:
        for sequence in self._line():
            if not self._may_start(sequence) or self.policy.level(sequence) >= before:
                break
            while not self._admit(sequence):
                if not (other := self.policy.preempted_by(sequence, self.running, served)):
                    break
                self._preempt(other)
                self._gave_way.add(other)
            else:
                return sequence
            if len(self.running) < self.max_running:
                break  # it lacks blocks, and would never get them if smaller sequences passed it
        return None

    def _admit(self, sequence: Sequence) -> bool:
        if len(self.running) >= self.max_running or not self.kv.admit(sequence):
            return False
        if sequence.cached_tokens is None:
            sequence.cached_tokens, sequence.started = sequence.computed, time.monotonic()
            self.counts.prefix_queries += sequence.prompt_length
            self.counts.prefix_hits += sequence.computed
        self.running.append(sequence)
        self.waiting.discard(sequence)
        return True

    def _preempt(self, sequence: Sequence) -> None:
        """It is recomputed later, except for the blocks that the prefix cache still has then."""
        self.running.remove(sequence)
        self.kv.release(sequence)
        self.waiting.add(sequence)
        self.policy.note_preemption(sequence)
        self.counts.preemptions += 1
