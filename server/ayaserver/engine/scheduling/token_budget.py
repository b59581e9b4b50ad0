"""How many tokens a step takes. Streams pause for a whole step, so beside them it is short."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ayaserver.sizes import prefill_budget

WORTH_DOUBLING = 1.045  # the gain in speed for which streams may pause twice as long


@dataclass(frozen=True)
class TokenBudget:
    most: int
    seconds: Mapping[int, float] = field(default_factory=dict)  # of a step, by its tokens

    @cached_property
    def short(self) -> int:
        """The fewest tokens that keep the device efficient. Without timings, no step is short."""

        def merit(tokens: int) -> float:
            return tokens / self.seconds[tokens] / WORTH_DOUBLING ** math.log2(tokens)

        return max(self.seconds, key=merit, default=self.most)

    def for_prefills(self, decodes: int, streaming: bool) -> int:
        return prefill_budget(self.most, self.short if streaming else self.most, decodes)
