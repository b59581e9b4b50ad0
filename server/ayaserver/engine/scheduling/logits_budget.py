"""Keeps a step short where logits are costly, as on a CPU, by limiting each request's logits."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from ayaserver.engine.scheduling.sequence import Sequence


class LogitsBudget:
    """For one step. Nothing is limited unless someone else would have to wait."""

    def __init__(
        self, tokens: int | None, due: list[Sequence], present: Iterable[Sequence]
    ) -> None:
        self._scoring = tokens if due else None
        requests = (each.sampling.group or each.id for each in present)
        shared = tokens and any(one != other for one, other in pairwise(requests))
        self._tokens = tokens if shared else None
        self._taken: Counter[tuple[str, bool]] = Counter()
        if shared:  # a request's sequences alternate
            due = [s for s in sorted(due, key=lambda s: s.generated) if self._take(s, True)]
        self.decodes = due

    def prefill_tokens(self, sequence: Sequence, left: int) -> int:
        """How many of the step's `left` tokens a prompt may have."""
        if not sequence.tokens_to_score or self._scoring is None:
            return left if self._take(sequence, False) else 0
        tokens = min(left, self._scoring, sequence.tokens_to_score)
        self._scoring -= tokens
        return tokens

    def _take(self, sequence: Sequence, decodes: bool) -> bool:
        if self._tokens is None or not sequence.sampling.group:
            return True
        self._taken[sequence.sampling.group, decodes] += 1
        return self._taken[sequence.sampling.group, decodes] <= self._tokens
