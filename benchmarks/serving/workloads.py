"""What is asked of each contender."""

import random
import statistics
from dataclasses import dataclass, replace
from typing import ClassVar

from benchmarks.serving import adapters

MAX_MODEL_LEN = 8192
MAX_BATCHED_TOKENS = 8192
MAX_REQUESTS = 64
BURST_REQUESTS = 48  # two servers' caches for this many still share a card of 64 GiB
KV_BLOCK_TOKENS = 64  # the largest of any contender's

Cell = tuple[str, str]  # a contender and a workload


@dataclass(frozen=True)
class Workload:
    title: str
    requests: int
    tokens_in: int
    tokens_out: int
    sampled: bool = False  # at temperature 0.7 and top_p 0.9, instead of greedy
    fields: tuple[dict, ...] = ({},)  # more fields of a request; requests take these in rotation
    repeats: bool = False  # the answer is one token, over and over
    shared: int = 0  # tokens at the start of every prompt that are the same within a round
    least_rounds: ClassVar[int] = 1
    measures: ClassVar[tuple[str, ...]] = ("tokens_per_s",)  # those that say something of it

    @property
    def kv_tokens(self) -> int:
        """A cache in which no request waits or is preempted, with a spare block for each."""
        shared = self.shared - self.shared % KV_BLOCK_TOKENS
        lengths = zip(self.prompt_lengths(), self.answer_lengths(), strict=True)
        needed = shared + sum(sum(both) - shared + KV_BLOCK_TOKENS for both in lengths)
        return max(needed, MAX_MODEL_LEN) + 4 * KV_BLOCK_TOKENS

    @property
    def needs_tokenizer(self) -> bool:
        """The cost of a grammar's masks depends on the vocabulary."""
        return any("response_format" in fields for fields in self.fields)

    def prompt_lengths(self) -> list[int]:
        return [self.tokens_in] * self.requests

    def answer_lengths(self) -> list[int]:
        return [self.tokens_out] * self.requests

    def delays(self) -> list[float]:
        """When each request is sent, in seconds from the round's start."""
        return [0.0] * self.requests

    def in_round(self, number: int) -> "Workload":
        return self

    def prompts(self, vocab_size: int) -> list[list[int]]:
        # Never the same twice, so that no round gains from another's prefix cache.
        ids = range(16, vocab_size * 9 // 10)  # the highest may have no token
        prefix = random.choices(ids, k=self.shared)
        return [prefix + random.choices(ids, k=n - self.shared) for n in self.prompt_lengths()]

    def for_own_engine(self) -> "Workload":
        """vLLM's tiny random weights repeat a token when greedy. Ours need a bias for that."""
        return replace(self, fields=({"logit_bias": {"100": 100}},)) if self.repeats else self

    def warm_up(self) -> "Workload":
        tokens_in = min(self.tokens_in, self.shared + 2 * MAX_BATCHED_TOKENS // self.requests)
        return replace(self, tokens_in=tokens_in, tokens_out=min(self.tokens_out, 8))


@dataclass(frozen=True)
class Interrupted(Workload):
    """Streams that long prompts join. Each of those wants one token."""

    articles: int = 8
    article_tokens: int = 7000
    after_seconds: float = 0.15
    measures = ("tokens_per_s", "between_tokens_p99_ms")

    def prompt_lengths(self) -> list[int]:
        return super().prompt_lengths() + [self.article_tokens] * self.articles

    def answer_lengths(self) -> list[int]:
        return super().answer_lengths() + [1] * self.articles

    def delays(self) -> list[float]:
        return super().delays() + [self.after_seconds] * self.articles

    def warm_up(self) -> "Interrupted":
        return replace(self, tokens_out=min(self.tokens_out, 8), articles=2, after_seconds=0.0)


@dataclass(frozen=True)
class Traffic(Workload):
    """Requests that arrive at random. `tokens_in` and `tokens_out` are the longest lengths.

    Every round has the same lengths. The seed gives their order and the arrivals.
    """

    least_in: int = 1
    least_out: int = 1
    load: float = 0.65  # the rate, as a share of what the peer completes in `burst`
    rate: float = 0.0  # requests a second; at 0, all come at once
    seed: int = 0
    least_rounds: ClassVar[int] = 2  # one each way, however long they take
    # Below saturation, tokens a second only repeat the rate.
    measures = ("first_token_ms", "first_token_p99_ms", "between_tokens_p99_ms", "request_ms")

    @property
    def kv_tokens(self) -> int:
        burst = self.burst()
        mean = round(statistics.mean(burst.prompt_lengths()))
        return Workload("", burst.requests, mean, burst.tokens_out).kv_tokens

    def prompt_lengths(self) -> list[int]:
        return self._lengths(self.least_in, self.tokens_in, "prompts")

    def answer_lengths(self) -> list[int]:
        return self._lengths(self.least_out, self.tokens_out, "answers")

    def delays(self) -> list[float]:
        # Given their number, a Poisson process's arrivals are uniform over its time.
        chance, seconds = random.Random(self.seed), self.rate and self.requests / self.rate
        return sorted(chance.uniform(0, seconds) for _ in range(self.requests))

    def in_round(self, number: int) -> "Traffic":
        return replace(self, seed=number)

    def burst(self) -> "Traffic":
        """The same mix at once. Answers have its mean length, so that none runs on alone."""
        return self._at_once(BURST_REQUESTS, round(statistics.mean(self.answer_lengths())))

    def warm_up(self) -> "Traffic":
        return self._at_once(12, 8)

    def _at_once(self, requests: int, answer: int) -> "Traffic":
        return replace(self, requests=requests, least_out=answer, tokens_out=answer, rate=0.0)

    def _lengths(self, least: int, most: int, of: str) -> list[int]:
        """Evenly spaced on a logarithmic scale: most are short, and a few are long."""
        steps = (index / (self.requests - 1) for index in range(self.requests))
        lengths = [round(least * (most / least) ** step) for step in steps]
        random.Random(f"{of} {self.seed}").shuffle(lengths)
        return lengths


PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.5, "frequency_penalty": 0.5}
_LONG_TEXT = {"properties": {"text": {"type": "string", "minLength": 2000}}, "required": ["text"]}
_SCHEMA = {"name": "text", "schema": {"type": "object", "additionalProperties": False} | _LONG_TEXT}
SCHEMA = {"ignore_eos": False, "response_format": {"type": "json_schema", "json_schema": _SCHEMA}}
_KINDS = {"plain": {}, "penalties": PENALTIES, "schema": SCHEMA}
# A random model never repeats itself when hot.
_DRAFT_OUTCOMES = {"right": (400, {}), "wrong": (200, {"temperature": 2})}

WORKLOADS = {
    "one": Workload("one request", 1, 8, 100),
    "one-sampled": Workload("one, sampled", 1, 8, 100, sampled=True),
    "16-short": Workload("16 short ones at once", 16, 8, 100),
    "16": Workload("16 at once", 16, 512, 128),
    "16-lora": Workload(
        "16 over 8 adapters", 16, 512, 128, fields=tuple({"model": n} for n in adapters.NAMES)
    ),
    "64": Workload("64 at once", 64, 512, 128),
    "64-sampled": Workload("64, sampled", 64, 512, 128, sampled=True),
    "prompt-4096": Workload("a prompt of 4,096 tokens", 1, 4096, 1),
    "context-8000": Workload("after 8,000 tokens", 1, 8000, 100),
    "articles": Workload("16 articles at once", 16, 4000, 200),
    "wikimedia": Workload("Wikimedia's request", 32, 3500, 400, shared=1400),
    "long-answers": Workload("long answers", 24, 4000, 500),
    "document": Workload("one long document", 64, 7040, 256, shared=7000),
    "chat": Interrupted("chat beside articles", 8, 50, 400),
    "steady": Traffic("steady traffic", 120, 7000, 400, least_in=200, least_out=20),
    **{
        f"64-{kind}-{size}": Workload(f"{kind}, {size:,} in", 64, size, 128, fields=(more,))
        for size in (128, 2000)
        for kind, more in _KINDS.items()
    },
    **{
        f"{count}-{outcome}": Workload(
            f"{count}, drafts {outcome}", count, 128, out, False, (more,), outcome == "right"
        )
        for count in (1, 16, 64)
        for outcome, (out, more) in _DRAFT_OUTCOMES.items()
    },
}
