"""Runs each step of some requests many times. A race shows as bits that differ between runs."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import torch
from torch import Tensor

from ayaserver.contract import Sampling
from ayaserver.engine.core import Engine, Executor
from ayaserver.engine.execution.launched import Launched
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Step, StepOutput, has_drafts
from ayaserver.kernels.batch import upload
from ayaserver.verifying.questions import Repeats

GPU_RUNS, CPU_RUNS = 32, 3  # of a short step
LEAST_RUNS, REPEATED_TOKENS = 3, 4096  # a long step runs less often
PLAIN_SEQUENCES, TREE_SEQUENCES = [1, 24, 4096], [1, 8]
SHARED_TOKENS, NEW_TOKENS = 320, 3


class _RepeatingEngine(Engine):
    """It is its own executor. A step's forward pass changes nothing that the same step reads."""

    def __init__(self, engine: Engine, with_drafts: bool, beat: Callable[[], None]) -> None:
        speculator = engine.speculator if with_drafts else None
        super().__init__(engine.runner, engine.scheduler, engine.overlap, speculator)
        self._inner, self._beat = super().executor, beat
        self.runs: list[int] = []
        self.varying: list[str] = []

    @property
    def executor(self) -> Executor:
        return self

    @property
    def drafts(self) -> Mapping[Sequence, int]:
        return self._inner.drafts

    def sample(self, step: Step, hidden: Tensor) -> Launched:
        return self._inner.sample(step, hidden)

    def read(self, launched: Launched) -> StepOutput:
        return self._inner.read(launched)

    def forward(self, step: Step) -> Tensor:
        ends = list(accumulate(chunk.num_tokens for chunk in step))
        # Of a prompt, only the last token has a final hidden state. It depends on all the others.
        valid = torch.arange(ends[-1]) if has_drafts(step) else torch.tensor(ends) - 1
        rows = upload(valid, self.runner.decoder.head.device)

        def run() -> tuple[Tensor, Tensor, Tensor]:
            hidden = self._inner.forward(step)
            logits = self.runner.decoder.logits(hidden[rows])
            return hidden, hidden[rows].view(torch.uint8), logits.view(torch.int32)

        most = GPU_RUNS if self.overlap else CPU_RUNS
        self.runs.append(min(max(REPEATED_TOKENS // ends[-1], LEAST_RUNS), most))
        (hidden, *first), differences = run(), []
        for _ in range(self.runs[-1] - 1):  # with no wait between them, as in service
            hidden, *again = run()
            differences += [(one != other).any() for one, other in zip(first, again, strict=True)]
            self._beat()
        if torch.stack(differences).any():
            self.varying.append(_describe(step))
        return hidden


def repeat_steps(engine: Engine, prompt: list[int], beat: Callable[[], None]) -> Repeats:
    """The first request has all of `prompt`, and the others share its start."""
    passes = [(_RepeatingEngine(engine, False, beat), PLAIN_SEQUENCES)]
    if speculator := engine.speculator:
        passes.append((_RepeatingEngine(engine, True, beat), TREE_SEQUENCES))
        costs, speculator.costs = speculator.costs, None  # so that every step may have trees
    shared = prompt[: min(SHARED_TOKENS, len(prompt) // 2)]
    for repeating, counts in passes:
        for count in sorted({min(count, engine.scheduler.max_running) for count in counts}):
            for index in range(count):
                own = [*shared, prompt[index % len(prompt)]] if index else prompt
                sampling = Sampling(max_tokens=NEW_TOKENS, seed=index)
                engine.scheduler.add(Sequence("repeat", own, sampling))
            while repeating.busy:
                repeating.step()
    if speculator:
        speculator.costs = costs
    runs = [count for repeating, _ in passes for count in repeating.runs]
    varying = [kind for repeating, _ in passes for kind in repeating.varying]
    return Repeats(len(runs), sum(runs), varying)


def _describe(step: Step) -> str:
    tokens = sum(chunk.num_tokens for chunk in step)
    kind = "decoding" if tokens == len(step) else "drafts" if has_drafts(step) else "prefill"
    return f"{kind} of {tokens}"
