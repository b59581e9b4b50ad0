"""A scheduler with a made-up clock, whose steps nobody computes."""

from collections import Counter

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.policy import PATIENCE_SECONDS, Policy

BLOCK, STEP_SECONDS = 4, 0.01
PATIENCE_STEPS = round(PATIENCE_SECONDS / STEP_SECONDS)


class Bench:
    def __init__(self, slots, blocks=4000, budget=64, short=None):
        tokens = TokenBudget(budget, {short: 1.0} if short else {})
        self.scheduler = Scheduler(KvManager(blocks, BLOCK, True), slots, tokens, 10**6)
        self.scheduler.policy = Policy(lambda: self.steps * STEP_SECONDS)
        self.steps = self.added = 0

    def add(self, count=1, length=3, prompt=None, max_tokens=5000, **sampling):
        request = None
        for _ in range(count):
            self.added += 1
            tokens = prompt or [self.added] * length
            request = Sequence("", tokens, Sampling(max_tokens=max_tokens, **sampling))
            request.arrived = self.steps * STEP_SECONDS + self.added * 1e-9
            self.scheduler.add(request)
        return request

    def step(self, count=1):
        """Returns the tokens of the last step."""
        chunks = []
        for _ in range(count):
            self.steps += 1
            for chunk in (chunks := self.scheduler.schedule({})):
                if chunk.samples and chunk.sequence.append(0):
                    self.scheduler.end(chunk.sequence)
        return sum(chunk.num_tokens for chunk in chunks)

    def slots(self, field):
        return Counter(getattr(request.sampling, field) for request in self.scheduler.running)
