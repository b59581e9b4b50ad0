"""One sequence's state, from its arrival to its last token."""

import hashlib
import secrets
import time
from array import array
from collections import Counter
from typing import TYPE_CHECKING

from ayaserver.contract import FinishReason, Logprobs, Sampling

if TYPE_CHECKING:
    from ayaserver.grammars.masks import Constraint


class Sequence:
    def __init__(self, request_id: str, prompt: list[int], sampling: Sampling) -> None:
        self.id, self.sampling = request_id, sampling
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self.seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        self.counts: Counter[int] = Counter()  # of generated tokens
        self.grammar: Constraint | None = None
        self.ended = False
        self.arrived = time.monotonic()
        self.started = self.arrived  # when it first left the queue

        self.blocks: list[int] = []
        self.spare_tokens = 0  # that its blocks must have room for, beyond its own
        self.computed = 0  # tokens whose keys and values are in the cache, or on their way
        self.cached_tokens: int | None = None  # set on first admission
        self.reused_blocks = self.distrusts_cache = False
        # The device has been asked for the next token, and the host has not read it yet.
        self.awaits_token = False
        self.unread_drafts = 0  # draft tokens in that step, which may all be accepted

        self.scored = 0  # prompt tokens whose log-probabilities the device has been asked for
        self.prompt_logprobs: list[Logprobs] = []
        self._digests: list[bytes] = []

    @property
    def length(self) -> int:
        return len(self.tokens) + self.awaits_token

    @property
    def generated(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def uncomputed(self) -> int:
        return self.length - self.computed

    @property
    def in_prefill(self) -> bool:
        """It has more to compute than the one token of a decode."""
        return self.length - self.computed > 1

    @property
    def can_decode(self) -> bool:
        return self.length - self.computed == 1 and not (self.awaits_last_token or self.sits_out)

    @property
    def awaits_last_token(self) -> bool:
        return self.awaits_token and self.generated + 1 >= self.sampling.max_tokens

    @property
    def sits_out(self) -> bool:
        """It waits for its grammar's next mask."""
        return self.grammar is not None and self.grammar.late

    @property
    def is_scoring(self) -> bool:
        return self.sampling.prompt_logprobs is not None and self.scored < self.prompt_length - 1

    @property
    def tokens_to_score(self) -> int:
        """Of the tokens that come next, how many need logits although they sample nothing."""
        return self.uncomputed if self.is_scoring else 0

    def score_up_to(self, end: int) -> range:
        """The positions left to score. Those scored before a preemption are not scored again."""
        if not self.is_scoring:
            return range(0)
        start, self.scored = self.scored, max(self.scored, min(end, self.prompt_length - 1))
        return range(start, self.scored)

    def digests(self, blocks: int, block_tokens: int) -> list[bytes]:
        """A digest for each of the first full blocks, which covers all tokens up to its end."""
        for index in range(len(self._digests), blocks):
            tokens = array("i", self.tokens[index * block_tokens : (index + 1) * block_tokens])
            before = self._digests[-1] if index else _root(self.sampling)
            self._digests.append(hashlib.sha256(before + tokens.tobytes()).digest())
        return self._digests[:blocks]

    def lose_blocks(self) -> None:
        self.blocks, self.computed = [], 0

    def distrust_cache(self) -> None:
        """Drop what came of reused blocks, and reuse none from now on."""
        self.distrusts_cache = True
        if not self.generated:
            self.cached_tokens, self.scored, self.prompt_logprobs = 0, 0, []

    def append(self, token: int) -> FinishReason | None:
        self.tokens.append(token)
        self.counts[token] += 1
        if token in self.sampling.stop_token_ids:
            return "stop"
        if self.grammar and self.grammar.advance(token):
            return "stop"
        return "length" if self.generated >= self.sampling.max_tokens else None


def _root(sampling: Sampling) -> bytes:
    """Another hash than the blocks', so that no salt or adapter can pose as a prefix."""
    return hashlib.blake2s(ascii((sampling.cache_salt, sampling.adapter)).encode()).digest()
