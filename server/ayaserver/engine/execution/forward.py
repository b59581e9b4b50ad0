"""A step's pass through the decoder: the replay of a captured graph, or else plain launches."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ayaserver.engine.execution.lora_mapping import LoraMapping
from ayaserver.engine.execution.recorder import Recorder
from ayaserver.engine.scheduling.step import Step
from ayaserver.kernels.batch import Batch, upload
from ayaserver.layers.decoder import Decoder


class Shape(NamedTuple):
    """The sizes of a step's inputs. What the step does not fill is harmless padding."""

    tokens: int
    sequences: int

    @classmethod
    def of(cls, step: Step) -> "Shape":
        return cls(sum(chunk.num_tokens for chunk in step), len(step))

    @property
    def stride(self) -> int:
        """Of each list in the inputs. Triton compiles anew for one not aligned to 16 bytes."""
        return max(self) // 4 * 4 + 4


class Inputs(Protocol):
    """One kind of step as one array of integers, which reaches the device in one copy."""

    device: torch.device

    def pack(self, shape: Shape, step: Step) -> Tensor: ...

    def unpack(self, shape: Shape, packed: Tensor, step: Step) -> tuple[Tensor, Batch]:
        """The token ids and the batch, on the device. For a graph, `step` is empty."""

    def for_graph(self, step: Step) -> Step | None:
        """The step as a graph takes it, or None if plain launches are faster."""


class Forwarded(NamedTuple):
    """After a replay these hold padding too, and last only until the next one."""

    hidden: Tensor
    slot_mapping: Tensor


class Forward:
    def __init__(self, decoder: Decoder, inputs: Inputs) -> None:
        self._decoder, self._inputs = decoder, inputs
        self._lora = LoraMapping(decoder.lora_pool.names)
        self._graphs: dict[Shape, tuple[Tensor, Callable[[], Forwarded]]] = {}
        self.recorder: Recorder | None = None  # of its graphs, if it has any

    def capture(self, recorder: Recorder, shapes: Iterable[Shape]) -> None:
        """With the decoder's present kernels, in place of any earlier graphs of these shapes."""
        self.recorder = recorder
        for shape in sorted(shapes, reverse=True):  # so that the others reuse the largest's memory
            packed = self._pack(self._lora, shape, []).to(self._inputs.device)
            work = partial(self._launch, self._lora, shape, packed, [])
            self._graphs[shape] = packed, recorder.record(work)

    def run(self, step: Step) -> Forwarded:
        return self.replay(step) or self.launch(step)

    def replay(self, step: Step) -> Forwarded | None:
        """None if no graph suits this step."""
        tokens = Shape.of(step).tokens
        shapes = [shape for shape in self._graphs if shape.tokens >= tokens]
        if not shapes or (fitted := self._inputs.for_graph(step)) is None:
            return None
        if not (shape := min((s for s in shapes if s.sequences >= len(fitted)), default=None)):
            return None
        packed, replay = self._graphs[shape]
        inputs = self._pack(self._lora, shape, fitted)
        packed.copy_(inputs.pin_memory() if packed.is_cuda else inputs, non_blocking=True)
        return replay()

    def launch(self, step: Step) -> Forwarded:
        shape, lora = Shape.of(step), self._lora.needed_by(step)
        packed = upload(self._pack(lora, shape, step), self._inputs.device)
        return self._launch(lora, shape, packed, step, None)

    def _pack(self, lora: LoraMapping, shape: Shape, step: Step) -> Tensor:
        return lora.prepend(self._inputs.pack(shape, step), shape.tokens, step)

    def _launch(
        self,
        lora: LoraMapping,
        shape: Shape,
        packed: Tensor,
        step: Step,
        side: torch.cuda.Stream | None,
    ) -> Forwarded:
        segments, packed = lora.split(packed, shape.tokens)
        ids, batch = self._inputs.unpack(shape, packed, step)
        hidden = self._decoder.forward(ids, replace(batch, lora_segments=segments), side)
        return Forwarded(hidden, batch.slot_mapping)
