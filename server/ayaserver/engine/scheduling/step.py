"""What the scheduler asks of the executor, and what it gets back. Neither holds a tensor."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ayaserver.contract import Logprobs
from ayaserver.engine.scheduling.labels import LabelSequence, LabelToken
from ayaserver.engine.scheduling.sequence import Sequence


class Chunk(NamedTuple):
    """The tokens of one sequence in one step."""

    sequence: Sequence
    start: int
    end: int
    samples: bool  # it reaches the sequence's last token
    draft_tokens: int = 0  # that follow it, as a tree which only the device knows so far
    scored: range = range(0)  # the positions whose next prompt token needs its log-probability
    copy: tuple[int, int] | None = None  # from one block to another, before the step

    @property
    def num_tokens(self) -> int:
        return self.end - self.start + self.draft_tokens


# vLLM's `SchedulerOutput`. Chunks of one token come first, as the kernels expect.
Step = list[Chunk]


def has_drafts(step: Step) -> bool:
    return any(chunk.draft_tokens for chunk in step)


class Sampled(NamedTuple):
    token: int  # -1 if the logits were not finite
    logprobs: Logprobs | None


@dataclass
class StepOutput:
    # A sequence has several tokens if draft tokens were accepted.
    sampled: dict[Sequence, list[Sampled]] = field(default_factory=dict)
    prompt_logprobs: list[tuple[Sequence, list[Logprobs]]] = field(default_factory=list)
    label_logprobs: list[tuple[LabelSequence, dict[LabelToken, float]]] = field(
        default_factory=list
    )
