"""How many tokens a step takes. Streams pause for a whole step, so beside them it is short."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ayaserver.sizes import prefill_budget

LEAST_EFFICIENCY = 0.94  # of a short step, against the best speed that was timed


@dataclass(frozen=True)
class TokenBudget:
    most: int
    seconds: Mapping[int, float] = field(default_factory=dict)  # of a step, by its tokens

    @cached_property
    def short(self) -> int:
        """The fewest tokens that keep the device efficient. Without timings, no step is short."""
        speeds = {tokens: tokens / seconds for tokens, seconds in self.seconds.items()}
        enough = LEAST_EFFICIENCY * max(speeds.values(), default=0)
        return min((tokens for tokens in speeds if speeds[tokens] >= enough), default=self.most)

    def for_prefills(self, decodes: int, streaming: bool) -> int:
        return prefill_budget(self.most, self.short if streaming else self.most, decodes)
