"""A server with continuous batching and a clock of its own, so that a trial takes no time."""

from collections import deque
from dataclasses import dataclass, replace

from benchmarks.serving.rounds import Reply, summarize
from benchmarks.serving.trials import Referee
from benchmarks.serving.workloads import MAX_REQUESTS, WORKLOADS

ARRIVALS = WORKLOADS["arrivals"]


@dataclass(frozen=True)
class Simulated:
    """The defaults are about those of 8B on an H200."""

    step_tokens: int = 2048
    step_seconds: float = 4.5e-3  # the least
    prompt_token_seconds: float = 24e-6
    decode_seconds: float = 135e-6

    def run_round(self, workload, is_over=lambda *_: False):
        due, waiting, decoding, replies = deque(workload.delays()), deque(), deque(), []
        now = computed = looked = 0
        own = workload.tokens_in - workload.shared
        while due or waiting or decoding:
            now = now if waiting or decoding else max(now, due[0])
            while due and due[0] <= now:
                replies.append(Reply(due.popleft()))
                waiting.append(replies[-1])
            room = min(len(waiting), MAX_REQUESTS - len(decoding)) * own - computed
            tokens = min(room, self.step_tokens - len(decoding))
            now += max(self.step_seconds, 1e-3 + tokens * self.prompt_token_seconds)
            now += len(decoding) * self.decode_seconds
            finished, computed = divmod(computed + tokens, own)
            decoding += [waiting.popleft() for _ in range(finished)]
            for reply in decoding:
                reply.arrivals.append(now)
            while decoding and len(decoding[0].arrivals) == workload.tokens_out:
                decoding.popleft().tokens = workload.tokens_out
            if now > looked + 0.2 and is_over(looked := now, replies):
                return replies
        is_over(now, replies)
        return replies

    def burst(self):
        work = ARRIVALS.burst()
        return summarize(work, self.run_round(work))["tokens_per_s"] / work.tokens_out

    def trial_at(self, rate, **changes):
        referee = Referee(work := replace(ARRIVALS, rate=rate, **changes))
        self.run_round(work, referee.is_over)
        return referee.verdict()
