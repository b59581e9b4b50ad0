"""What is asked of each contender."""

import random
from dataclasses import dataclass, replace

from benchmarks.serving import adapters

MAX_MODEL_LEN = 8192
MAX_BATCHED_TOKENS = 8192
MAX_REQUESTS = 128
KV_BLOCK_TOKENS = 64  # the largest of any contender's
LEAD_IN_PACE = 1.5  # times the rate. Much faster, and the lead-in itself would decide a trial

Cell = tuple[str, str]  # a contender and a workload


@dataclass(frozen=True)
class Workload:
    title: str
    requests: int
    tokens_in: int
    tokens_out: int
    fields: tuple[dict, ...] = ({},)  # more fields of a request; requests take these in rotation
    shared: int = 0  # tokens at the start of every prompt that are the same within a round

    @property
    def kv_tokens(self) -> int:
        """A cache in which no running request is preempted, with a spare block for each."""
        shared = self.shared - self.shared % KV_BLOCK_TOKENS
        lengths = zip(self.prompt_lengths(), self.answer_lengths(), strict=True)
        own = [sum(both) - shared + KV_BLOCK_TOKENS for both in lengths]
        needed = shared + sum(own[:MAX_REQUESTS])
        return max(needed, MAX_MODEL_LEN) + 4 * KV_BLOCK_TOKENS

    def prompt_lengths(self) -> list[int]:
        return [self.tokens_in] * self.requests

    def answer_lengths(self) -> list[int]:
        return [self.tokens_out] * self.requests

    def delays(self) -> list[float]:
        """When each request is sent, in seconds from the round's start."""
        return [0.0] * self.requests

    def prompts(self, vocab_size: int) -> list[list[int]]:
        # Never the same twice, so that no round gains from another's prefix cache.
        ids = range(16, vocab_size * 9 // 10)  # the highest may have no token
        prefix = random.choices(ids, k=self.shared)
        return [prefix + random.choices(ids, k=n - self.shared) for n in self.prompt_lengths()]

    def warm_up(self) -> "Workload":
        tokens_in = min(self.tokens_in, self.shared + 2 * MAX_BATCHED_TOKENS // self.requests)
        return replace(self, tokens_in=tokens_in, tokens_out=min(self.tokens_out, 8))


@dataclass(frozen=True)
class Interrupted(Workload):
    """Streams that long prompts join. Each of those wants one token."""

    articles: int = 8
    article_tokens: int = 7000
    after_seconds: float = 0.15

    def prompt_lengths(self) -> list[int]:
        return super().prompt_lengths() + [self.article_tokens] * self.articles

    def answer_lengths(self) -> list[int]:
        return super().answer_lengths() + [1] * self.articles

    def delays(self) -> list[float]:
        return super().delays() + [self.after_seconds] * self.articles

    def warm_up(self) -> "Interrupted":
        return replace(self, tokens_out=min(self.tokens_out, 8), articles=2, after_seconds=0.0)


@dataclass(frozen=True)
class RandomArrivals(Workload):
    """One trace of Poisson arrivals, scaled to the rate.

    An idle server takes in over a hundred requests before any has to wait, and so would pass a
    trial at a rate a third above what it can hold. The first `lead_in` requests therefore come
    faster, and are not counted. They also put the shared prefix into the cache.
    """

    lead_in: int = 0
    rate: float = 1.0  # requests a second

    def delays(self) -> list[float]:
        # Given their number, a Poisson process's arrivals are uniform over its time.
        chance, counted = random.Random(1), self.requests - self.lead_in
        trace = [index / LEAD_IN_PACE for index in range(self.lead_in)]
        start = self.lead_in / LEAD_IN_PACE
        trace += sorted(start + chance.uniform(0, counted) for _ in range(counted))
        return [each / self.rate for each in trace]

    def burst(self) -> Workload:
        """A few of the same requests at once, whose speed gives a first guess at the rate."""
        return Workload(self.title, 32, self.tokens_in, self.tokens_out, shared=self.shared)


SAMPLED = {"temperature": 0.7, "top_p": 0.9}
PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": 0.5}
_LONG_TEXT = {"properties": {"text": {"type": "string", "minLength": 2000}}, "required": ["text"]}
_SCHEMA = {"name": "text", "schema": {"type": "object", "additionalProperties": False} | _LONG_TEXT}
SCHEMA = {"ignore_eos": False, "response_format": {"type": "json_schema", "json_schema": _SCHEMA}}
# With a bias, the answer is one token over and over. When hot, a random model never repeats itself.
RIGHT, WRONG = {"logit_bias": {"100": 100}}, {"temperature": 2}

WORKLOADS = {
    "arrivals": RandomArrivals("random arrivals", 300, 3500, 400, shared=1400, lead_in=100),
    "one": Workload("one request", 1, 8, 100),
    "64": Workload("64 at once", 64, 512, 128),
    "wikimedia": Workload("Wikimedia's request, 32 at once", 32, 3500, 400, shared=1400),
    "long-answers": Workload("long answers, 24 at once", 24, 4000, 500),
    "document": Workload("one long document, 64 at once", 64, 7040, 256, shared=7000),
    "articles": Workload("articles, 16 at once", 16, 4000, 200),
    "chat": Interrupted("chat beside articles", 8, 50, 400),
    "16-short": Workload("16 short ones at once", 16, 8, 100),
    "one-sampled": Workload("one, sampled", 1, 8, 100, (SAMPLED,)),
    "64-plain": Workload("64, plain", 64, 128, 128),
    "64-sampled": Workload("64, sampled", 64, 128, 128, (SAMPLED,)),
    "64-penalties": Workload("64, penalties", 64, 128, 128, (PENALTIES,)),
    "64-schema": Workload("64, schema", 64, 128, 128, (SCHEMA,)),
    "16": Workload("16, plain", 16, 512, 128),
    "16-lora": Workload("16, adapters", 16, 512, 128, tuple({"model": n} for n in adapters.NAMES)),
    **{f"{n}-right": Workload(f"{n}, drafts right", n, 128, 400, (RIGHT,)) for n in (1, 16)},
    **{f"{n}-wrong": Workload(f"{n}, drafts wrong", n, 128, 200, (WRONG,)) for n in (1, 16, 64)},
}
