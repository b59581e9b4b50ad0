"""Which adapter each token of a step takes. This travels at the front of the step's inputs."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ayaserver.engine.scheduling.step import Step
from ayaserver.kernels.lora.reference import SEGMENT_WORDS, most_segments, segments_of


class LoraMapping:
    def __init__(self, names: Iterable[str]) -> None:
        self._indexes = {name: index for index, name in enumerate(names)}

    def needed_by(self, step: Step) -> "LoraMapping":
        """A step outside a graph can leave the adapters' launches out if no token takes one."""
        is_needed = any(chunk.sequence.sampling.adapter in self._indexes for chunk in step)
        return self if is_needed else LoraMapping(())

    def prepend(self, packed: Tensor, tokens: int, step: Step) -> Tensor:
        """Those of `tokens` that the step does not fill take no adapter."""
        if not self._indexes:
            return packed
        owners, end = np.full(tokens, -1), 0
        for chunk in step:
            adapter = self._indexes.get(chunk.sequence.sampling.adapter, -1)
            owners[end : (end := end + chunk.num_tokens)] = adapter
        segments = segments_of(owners, len(self._indexes))
        return torch.cat((torch.from_numpy(segments.ravel()), packed))

    def split(self, packed: Tensor, tokens: int) -> tuple[Tensor | None, Tensor]:
        """The segments, and what `prepend` was given."""
        if not self._indexes:
            return None, packed
        size = most_segments(tokens, len(self._indexes)) * SEGMENT_WORDS
        return packed[:size].view(-1, SEGMENT_WORDS), packed[size:]
