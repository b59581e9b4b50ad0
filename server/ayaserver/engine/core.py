"""One step: the scheduler describes it, an executor runs it, and its output is applied."""

from collections.abc import Callable, Mapping
from typing import Protocol

import torch
from torch import Tensor

from ayaserver.contract import Stats
from ayaserver.engine.execution.launched import Launched
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.scheduling.results import Results, apply_output
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Step, StepOutput
from ayaserver.engine.speculation.speculator import Speculator


class Executor(Protocol):
    """Runs steps, plain or of trees. It reads sequences, and never changes them."""

    @property
    def drafts(self) -> Mapping[Sequence, int]:
        """How many draft tokens it offers each sequence for the next step."""

    def forward(self, step: Step) -> Tensor:
        """Queue the step on the device, and return its hidden states."""

    def sample(self, step: Step, hidden: Tensor) -> Launched:
        """Call this once the step before has been applied, since penalties and grammars need it."""

    def read(self, launched: Launched) -> StepOutput:
        """This is the only wait for the device."""


class Engine:
    def __init__(
        self, runner: Runner, scheduler: Scheduler, overlap: bool, speculator: Speculator | None
    ) -> None:
        """With `overlap`, a step is launched before the one before it is read."""
        self.runner, self.scheduler, self.overlap = runner, scheduler, overlap
        self.speculator = speculator
        self._launched: Launched | None = None

    @property
    def executor(self) -> Executor:
        return self.speculator or self.runner

    @property
    def busy(self) -> bool:
        return bool(self.scheduler.running or self.scheduler.waiting or self._launched)

    @torch.inference_mode()
    def step(self, report: Callable[[Results], None] | None = None) -> Results:
        """With `report`, the last step's results go there, before this one waits for masks."""
        scheduler, executor = self.scheduler, self.executor
        results: Results = []
        while (step := scheduler.schedule(executor.drafts)) is None:
            results += self._collect()
        hidden = executor.forward(step) if step else None
        # The device now has a whole step to work on, which hides all that the host does next.
        # A sequence that turns out to have stopped wastes its tokens of it.
        results += self._collect()
        if report and self.overlap:
            report(results)
            results = []
        if hidden is not None:
            self._launched = executor.sample(step, hidden)
            scheduler.launched(step, self._launched.late)
        return results if self.overlap else self._collect()

    def stats(self, gpu_memory_bytes: dict[str, int]) -> Stats:
        scheduler, pool = self.scheduler, self.scheduler.kv.pool
        return Stats(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting),
            kv_cache_usage=1 - pool.free / pool.size,
            gpu_memory_bytes=gpu_memory_bytes,
            **vars(scheduler.counts),
        )

    def _collect(self) -> Results:
        launched, self._launched = self._launched, None
        return apply_output(self.scheduler, self.executor.read(launched)) if launched else []
