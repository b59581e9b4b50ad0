"""A step's results, on their way from the device to the host."""

from collections.abc import Collection
from dataclasses import dataclass, field

import torch

from ayaserver.contract import Logprobs
from ayaserver.engine.execution.labels import LabelScores
from ayaserver.engine.execution.sampler import Chosen, Scores
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Sampled, StepOutput


@dataclass
class Launched:
    choice: Chosen | None = None
    # Each sequence that gets a token, and its first row of `choice`.
    rows: dict[Sequence, int] = field(default_factory=dict)
    late: Collection[Sequence] = ()  # their grammars' masks were, so they get none
    prompt_scores: list[tuple[Sequence, Scores]] = field(default_factory=list)
    label_scores: list[LabelScores] = field(default_factory=list)
    _done: torch.cuda.Event | None = None

    def mark(self, device: torch.device) -> None:
        """Call this, with `device` current, once all copies to the host have been queued."""
        if device.type == "cuda":
            self._done = torch.cuda.Event()
            self._done.record()

    def wait(self) -> None:
        if self._done:
            self._done.synchronize()

    def output(self, accepted: dict[Sequence, list[int]]) -> StepOutput:
        """After `wait`. `accepted` has the rows of the tokens that each sequence gets."""
        output = StepOutput(
            prompt_logprobs=[(sequence, scores.read()) for sequence, scores in self.prompt_scores],
            label_logprobs=[(part.sequence, part.read()) for part in self.label_scores],
        )
        if self.choice:
            tokens = self.choice.downloaded.tolist()
            scores = self.choice.scores.read() if self.choice.scores else []
            for sequence, rows in accepted.items():
                count = sequence.sampling.logprobs
                output.sampled[sequence] = [
                    Sampled(tokens[row], None if count is None else _top(scores[row], count))
                    for row in rows
                ]
        return output


def _top(logprobs: Logprobs, count: int) -> Logprobs:
    return Logprobs(logprobs.chosen, logprobs.top[:count])
