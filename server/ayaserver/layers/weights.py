"""Allocates a layer's empty weights, and lists where each tensor of a checkpoint goes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ayaserver.formats import OwnFormat, format_of, own
from ayaserver.kernels.lora.reference import LowRank
from ayaserver.kernels.suite import Kernels
from ayaserver.layers.projection import Destination, Projection
from ayaserver.models.adapters import LoraPool
from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import Weight, layer_name, weights_by_module


@dataclass
class LayerWeights:
    model: Architecture
    index: int
    quantization: str
    saved: Mapping[str, OwnFormat]  # each matrix's format in a quantized checkpoint
    lora_pool: LoraPool
    dtype: torch.dtype
    device: torch.device
    kernels: Kernels
    destinations: list[Destination] = field(default_factory=list)

    def projection(self, role: str, gated: bool = False) -> Projection:
        parts = self._of(role)
        formats = {part: own(format_of(part, self.quantization, self.saved)) for part in parts}
        bias = next(iter(self.vectors(f"{role}_bias")), None)
        has_lora = (layer_name(self.index), role) in self.lora_pool.places
        lora = self._low_rank(parts) if has_lora else None
        made = Projection(formats, self.dtype, self.device, self.kernels, gated, bias, lora)
        self.destinations += made.destinations
        return made

    def vectors(self, role: str) -> list[Tensor]:
        """The small weights of a role, in one tensor, and then each one's part of that."""
        if not (parts := self._of(role)):
            return []
        sizes = [part.shape[0] for part in parts]
        whole = torch.empty(sum(sizes), *parts[0].shape[1:], dtype=self.dtype, device=self.device)
        pieces = whole.split(sizes)
        self.destinations += map(Destination.whole, (part.name for part in parts), pieces)
        return [whole, *pieces]

    def _low_rank(self, parts: list[Weight]) -> LowRank:
        heights, widths = zip(*(part.shape for part in parts), strict=True)
        zeros = partial(torch.zeros, dtype=self.dtype, device=self.device)
        count, rank = len(self.lora_pool.names), self.lora_pool.rank
        shrinks = zeros(count, len(heights), rank, widths[0])
        return LowRank(shrinks, zeros(count, rank, sum(heights)), heights)

    def _of(self, role: str) -> list[Weight]:
        weights = weights_by_module(self.model)[layer_name(self.index)]
        return [weight for weight in weights if weight.role == role]
