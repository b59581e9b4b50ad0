"""A started backend, and the ways in which the checks send it requests."""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from tokenizers import Tokenizer

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.contract import Backend, Capacity, Output, Sampling
from ayaserver.errors import EngineDeadError
from ayaserver.planning.plan import Plan
from ayaserver.settings import Settings

T = TypeVar("T")

# At ours the model has no say, so no draft token is right by itself. vLLM allows no more than 2.
RANDOM_TEMPERATURES = {"torch": 1e4, "vllm": 2.0}
# The backend names a silent engine after --engine_timeout. One that only stands still comes later.
STANDSTILL = 1.5


@dataclass
class Session:
    settings: Settings
    checkpoint: Checkpoint
    plan: Plan
    tokenizer: Tokenizer
    backend: Backend
    capacity: Capacity
    random: Random = field(default_factory=lambda: Random(0))
    _ids: "itertools.count[int]" = field(default_factory=itertools.count)
    _open: int = 0
    _moved_at: float = 0.0

    @property
    def cache_tokens(self) -> int:
        return self.capacity.kv_blocks * self.capacity.kv_block_tokens

    @property
    def max_running(self) -> int:
        return min(self.plan.max_num_seqs, self.plan.max_num_batched_tokens)

    def at_random(self, max_tokens: int) -> Sampling:
        return Sampling(max_tokens=max_tokens, temperature=RANDOM_TEMPERATURES[self.plan.backend])

    def noise(self, length: int) -> list[int]:
        """A prompt that no cache holds."""
        return self.random.choices(range(self.tokenizer.get_vocab_size(False)), k=length)

    async def stream(self, prompt: list[int], sampling: Sampling) -> AsyncGenerator[Output, None]:
        outputs = self.backend.generate(f"verify-{next(self._ids)}", prompt, sampling)
        if not self._open:
            self._moved_at = time.monotonic()
        self._open += 1
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    self._moved_at = time.monotonic()
                    yield output
        finally:
            self._open -= 1

    async def complete(self, prompt: list[int], sampling: Sampling) -> list[Output]:
        return [output async for output in self.stream(prompt, sampling)]

    async def watched(self, work: Coroutine[Any, Any, T]) -> T:
        """Raise if requests are open, and none gets a token."""
        task, seconds = asyncio.create_task(work), STANDSTILL * self.settings.engine_timeout
        try:
            while not (await asyncio.wait([task], timeout=0.25))[0]:
                if self._open and time.monotonic() - self._moved_at > seconds:
                    raise EngineDeadError(
                        f"The engine hung: it answers, but none of {self._open} requests got a "
                        f"token for {seconds:g} s. If they really take that long, raise "
                        "--engine_timeout."
                    )
            return task.result()
        finally:
            task.cancel()


def tokens_of(outputs: list[Output]) -> list[int]:
    return [token for output in outputs for token in output.token_ids]
