"""Decides which tokens each step computes. It holds no tensors.

Each request that is generating gets its row. Then, in the policy's order, prompts catch up on
their uncomputed tokens until the step's token budget is spent.
"""

import math
import time
from collections import deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ayaserver.engine.scheduling.blocks import BlockPool
from ayaserver.engine.scheduling.labels import Branch, LabelRequest
from ayaserver.engine.scheduling.ration import Ration
from ayaserver.engine.scheduling.request import Request
from ayaserver.policy import Policy

_LEAST_BRANCHES = 16  # that a step may hold, however few the slots


class Chunk(NamedTuple):
    """The tokens of one request in one step."""

    request: Request
    start: int
    end: int
    samples: bool  # it reaches the request's last token

    @property
    def rows(self) -> int:
        return self.end - self.start


class Scheduler:
    def __init__(
        self, blocks: int, block_tokens: int, max_running: int, budget: int, reuse_prefixes: bool
    ) -> None:
        self.pool = BlockPool(blocks)
        self.policy: Policy[Request] = Policy()
        self._block_tokens, self._budget = block_tokens, budget
        self._slots = min(max_running, budget)
        self.ration: int | None = None  # rows of logits for one request, while others wait
        self._reuse_prefixes = reuse_prefixes
        self.running: list[Request] = []
        self.waiting: deque[Request] = deque()
        self.preemptions = self.prefix_queries = self.prefix_hits = 0

    def add(self, request: Request) -> None:
        self.waiting.append(request)

    def end(self, request: Request) -> None:
        request.ended = True
        if request in self.running:
            self.running.remove(request)
        elif request in self.waiting:
            self.waiting.remove(request)
        self._release(request)

    def retry(self, request: Request) -> bool:
        """After NaN: recompute a request that reused blocks, which another may have spoiled."""
        self.pool.forget(request.blocks)
        if not request.reused_blocks or request.distrusts_cache:
            return False
        request.distrust_cache()
        if request.blocks:
            self._preempt(request)
        return True

    def reserve(self, request: Request, tokens: int) -> bool:
        """Give `request` blocks for guesses, up to `tokens` in all, if they are free."""
        fresh = self.pool.take(max(-(-tokens // self._block_tokens) - len(request.blocks), 0))
        request.blocks += fresh or ()
        return fresh is not None

    def skip(self, request: Request, count: int) -> None:
        """A step confirmed `count` guesses, and so computed their tokens too."""
        if request.blocks:
            request.computed += count
            self._remember(request, len(request.tokens) - 1 - count, len(request.tokens) - 1)

    def schedule(self) -> list[Chunk]:
        """The next step. Its single-row chunks come first, as the kernels expect."""
        for request in list(self.running):
            self._make_room(request)
        served: set[Request] = set()
        prompts: list[Chunk] = []
        ration = Ration(self.ration, self._generating(), (*self.running, *self.waiting))
        generating, spent = ration.generating, 0
        for request in self._prompts(served):
            # Counted late, since a newcomer may have displaced some.
            left = self._budget - spent - sum(bool(each.blocks) for each in generating)
            if rows := ration.prompt_rows(request, left):
                served.add(request)
                prompts += (new := self._catch_up(request, rows, len(prompts)))
                spent += (rows := sum(chunk.rows for chunk in new))
                if rows == left:
                    break
        for chunk in prompts:
            if isinstance(chunk.request, Branch):  # steps run in order, so the next may have them
                self.pool.release(chunk.request.borrowed)
        chunks = [self._advance(request, 1) for request in generating if request.blocks]
        chunks += sorted(prompts, key=lambda chunk: chunk.rows > 1)
        self.policy.age((chunk.request for chunk in chunks), (*self.running, *self.waiting))
        return chunks

    def _generating(self) -> list[Request]:
        due = (r for r in self.running if r.length - r.computed == 1)
        return [r for r in due if not (r.awaits_last_token or r.sits_out)]

    def _prompts(self, served: Collection[Request]) -> Iterator[Request]:
        """Requests that are behind, and newcomers: those only when their turn has come."""
        level = self.policy.level
        # A preempted request's unread step may confirm guesses, whose keys went with its blocks.
        waited = {request for request in self.waiting if not request.awaits_token}
        for request in sorted((r for r in self.running if r.is_behind), key=level):
            while newcomer := self._admit_next(waited, served, before=level(request)):
                yield newcomer
            if request.blocks:
                yield request
        while newcomer := self._admit_next(waited, served, before=math.inf):
            yield newcomer

    def _admit_next(
        self, waited: set[Request], served: Collection[Request], before: float
    ) -> Request | None:
        for request in self.policy.line(self.waiting, self.running) if waited else ():
            if request not in waited or self.policy.level(request) >= before:
                break
            while not self._admit(request):
                if not (other := self.policy.preempted_by(request, self.running, served)):
                    break
                self._preempt(other)
            else:
                waited.remove(request)
                return request
            if len(self.running) < self._slots:
                break  # it lacks blocks, and would never get them if smaller requests passed it
        return None

    def _admit(self, request: Request) -> bool:
        """Start `request`, if there is a slot and all its tokens so far fit in the cache."""
        if len(self.running) >= self._slots:
            return False
        # A row must be computed to be scored or sampled from.
        reusable = request.scored if request.is_scoring else request.length - 1
        shared = self.pool.find(self._digests(request, 0 if request.distrusts_cache else reusable))
        blocks = self.pool.take(self._blocks_for(request) - len(shared), shared)
        if blocks is None:
            return False
        request.blocks, request.computed = blocks, len(shared) * self._block_tokens
        request.reused_blocks |= bool(shared)
        if request.cached_tokens is None:
            request.cached_tokens, request.started = request.computed, time.monotonic()
            self.prefix_queries += request.prompt_length
            self.prefix_hits += request.computed
        self.waiting.remove(request)
        self.running.append(request)
        return True

    def _make_room(self, request: Request) -> None:
        """Give `request` a block for its next token, unless it is the one that must give way."""
        while 0 < len(request.blocks) < self._blocks_for(request) and not request.awaits_last_token:
            if fresh := self.pool.take(1):
                request.blocks += fresh
            else:
                self._preempt(self.policy.last(self.running))

    def _preempt(self, request: Request) -> None:
        """It is recomputed later, except for the blocks that the prefix cache still has then."""
        self.running.remove(request)
        self._release(request)
        self.waiting.appendleft(request)
        self.preemptions += 1

    def _advance(self, request: Request, budget: int) -> Chunk:
        start, end = request.computed, min(request.length, request.computed + budget)
        request.computed = end
        # Each layer stores all rows' keys before any row reads, so this very step may share them.
        self._remember(request, start, min(end, len(request.tokens)))
        return Chunk(
            request, start, end, samples=end == request.length and not request.sampling.labels
        )

    def _catch_up(self, request: Request, rows: int, chunks_so_far: int) -> list[Chunk]:
        if not isinstance(request, LabelRequest) or request.computed < request.length:
            return [self._advance(request, rows)]
        most = max(self._slots, _LEAST_BRANCHES) - chunks_so_far
        branches = request.branch(self.pool, self._block_tokens, rows, most)
        return [Chunk(branch, start, branch.computed, samples=False) for branch, start in branches]

    def _remember(self, request: Request, start: int, end: int) -> None:
        first = max(start - 1, 0) // self._block_tokens
        if end // self._block_tokens > first:  # most steps fill no block
            for index, digest in enumerate(self._digests(request, end)[first:], first):
                self.pool.remember(request.blocks[index], digest)

    def _release(self, request: Request) -> None:
        self.pool.release(request.blocks)
        request.lose_blocks()

    def _blocks_for(self, request: Request) -> int:
        return -(-(request.length + request.spare_tokens) // self._block_tokens)

    def _digests(self, request: Request, tokens: int) -> list[bytes]:
        blocks = tokens // self._block_tokens if self._reuse_prefixes else 0
        return request.digests(blocks, self._block_tokens)
