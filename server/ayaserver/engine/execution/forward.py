"""A step's pass through the decoder: the replay of a captured graph, or else plain launches."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ayaserver.engine.execution.lora_mapping import LoraMapping
from ayaserver.engine.execution.piecewise import PiecewiseGraphs
from ayaserver.engine.execution.recorder import Recorder
from ayaserver.engine.execution.shared_prefixes import shared_prefixes
from ayaserver.engine.scheduling.labels import Branch
from ayaserver.engine.scheduling.step import Step
from ayaserver.kernels.attention.prefixes import TASK_TOKENS, Prefix, pack_prefixes, words_for
from ayaserver.kernels.batch import Batch, Needed, upload
from ayaserver.layers.decoder import Decoder
from ayaserver.sizes import aligned_words

LEAST_SHARING = 4  # sequences, in a graph that reads shared prefixes once


class Shape(NamedTuple):
    """The sizes of a step's inputs. What the step does not fill is harmless padding."""

    tokens: int
    sequences: int
    sharing: int = 0  # of the first tokens, which may share prefixes

    @classmethod
    def of(cls, step: Step) -> "Shape":
        return cls(sum(chunk.num_tokens for chunk in step), len(step))

    @property
    def stride(self) -> int:
        """Of each list in the inputs."""
        return aligned_words(max(self))


def with_sharing(shapes: list[Shape]) -> list[Shape]:
    """Shared prefixes have graphs of their own, so that the other steps launch nothing for them."""
    return shapes + [s._replace(sharing=s.tokens) for s in shapes if s.sequences >= LEAST_SHARING]


class Inputs(Protocol):
    """One kind of step as one array of integers, which reaches the device in one copy."""

    device: torch.device

    def pack(self, shape: Shape, step: Step) -> Tensor: ...

    def unpack(self, shape: Shape, packed: Tensor, step: Step) -> tuple[Tensor, Batch]:
        """The token ids and the batch, on the device. For a graph, `step` is empty."""

    def as_decodes(self, step: Step) -> Step:
        """The step as a graph takes it, with no chunk of more than one position."""


class Forwarded(NamedTuple):
    """After a replay these hold padding too, and last only until the next one."""

    hidden: Tensor  # arbitrary for a prompt's tokens that are neither sampled nor scored
    slot_mapping: Tensor


class Forward:
    def __init__(self, decoder: Decoder, inputs: Inputs) -> None:
        self._decoder, self._inputs = decoder, inputs
        self._lora = LoraMapping(decoder.lora_pool.names)
        self._graphs: dict[Shape, tuple[Tensor, Callable[[], Forwarded]]] = {}
        self.recorder: Recorder | None = None  # of its graphs, if it has any
        self.piecewise: PiecewiseGraphs | None = None
        has_kernel = any(kernels.has("attention") for kernels in decoder.kernels.values())
        # The reference reads a prefix for each sequence, whatever it is told.
        self.find_prefixes: Callable[[Step], list[Prefix]] = (
            shared_prefixes if has_kernel else lambda step: []
        )

    def capture(self, recorder: Recorder, shapes: Iterable[Shape]) -> None:
        """With the decoder's present kernels, in place of any earlier graphs of these shapes."""
        self.recorder = recorder
        for shape in sorted(shapes, reverse=True):  # so that the others reuse the largest's memory
            packed = self._pack(self._lora, shape, [], []).to(self._inputs.device)
            self._graphs[shape] = packed, recorder.record(partial(self._record, shape, packed))

    def run(self, step: Step) -> Forwarded:
        return self.replay(step) or self.launch(step)

    def replay(self, step: Step) -> Forwarded | None:
        """None if no graph suits this step."""
        tokens = Shape.of(step).tokens
        if not (shapes := [shape for shape in self._graphs if shape.tokens >= tokens]):
            return None
        step = self._inputs.as_decodes(step)
        prefixes = self.find_prefixes(step)
        fitting = (
            s for s in shapes if s.sequences >= len(step) and bool(s.sharing) == bool(prefixes)
        )
        if not (shape := min(fitting, default=None)):
            return None
        packed, replay = self._graphs[shape]
        inputs = self._pack(self._lora, shape, step, prefixes)
        packed.copy_(inputs.pin_memory() if packed.is_cuda else inputs, non_blocking=True)
        return replay()

    def launch(self, step: Step) -> Forwarded:
        if self.recorder and all(chunk.num_tokens <= TASK_TOKENS for chunk in step):
            step = self._inputs.as_decodes(step)  # such as labels, which then share their prompt
        ids, batch = self._upload(step)
        if self.piecewise and self.piecewise.takes(len(ids)):
            hidden = self.piecewise.replay(step, ids, batch, self._needed(step))
        else:
            hidden = self._decoder.forward(ids, batch, needed=self._needed(step))
        return Forwarded(hidden, batch.slot_mapping)

    def _needed(self, step: Step) -> Needed | None:
        """Of a prefill that scores nothing, only the last token needs its final hidden state."""
        chunks = [
            chunk
            if chunk.scored or isinstance(chunk.sequence, Branch)
            else chunk._replace(start=chunk.end - 1)
            for chunk in step
        ]
        if Shape.of(chunks) == Shape.of(step):
            return None
        ends = accumulate(chunk.num_tokens for chunk in step)
        pairs = sorted(zip(chunks, ends, strict=True), key=lambda pair: pair[0].num_tokens > 1)
        tokens = [token for chunk, end in pairs for token in range(end - chunk.num_tokens, end)]
        _, batch = self._upload([chunk for chunk, _ in pairs])
        return Needed(upload(torch.tensor(tokens), self._inputs.device), batch)

    def _upload(self, step: Step) -> tuple[Tensor, Batch]:
        shape, lora = Shape.of(step), self._lora.needed_by(step)
        decodes = [chunk for chunk in step if chunk.end - chunk.start == 1]
        if prefixes := self.find_prefixes(decodes):
            shape = shape._replace(sharing=Shape.of(decodes).tokens)
        packed = upload(self._pack(lora, shape, step, prefixes), self._inputs.device)
        return self._unpack(lora, shape, packed, step)

    def _record(self, shape: Shape, packed: Tensor, side: torch.cuda.Stream | None) -> Forwarded:
        ids, batch = self._unpack(self._lora, shape, packed, [])
        return Forwarded(self._decoder.forward(ids, batch, side), batch.slot_mapping)

    def _pack(self, lora: LoraMapping, shape: Shape, step: Step, prefixes: list[Prefix]) -> Tensor:
        packed = self._inputs.pack(shape, step)
        if shape.sharing:
            packed = torch.cat((torch.from_numpy(pack_prefixes(prefixes, shape.sharing)), packed))
        return lora.prepend(packed, shape.tokens, step)

    def _unpack(
        self, lora: LoraMapping, shape: Shape, packed: Tensor, step: Step
    ) -> tuple[Tensor, Batch]:
        (segments, packed), prefixes = lora.split(packed, shape.tokens), None
        if shape.sharing:
            prefixes, packed = packed.tensor_split([words_for(shape.sharing)])
        ids, batch = self._inputs.unpack(shape, packed, step)
        return ids, replace(batch, lora_segments=segments, shared_prefixes=prefixes)
