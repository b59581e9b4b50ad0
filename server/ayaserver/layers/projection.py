"""Matrices that read the same input, such as Q, K and V, used as one, with any bias and LoRA."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from ayaserver.formats import OwnFormat
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.lora.reference import LowRank
from ayaserver.kernels.packed import Matrix
from ayaserver.kernels.suite import Kernels
from ayaserver.layers.linear import linear_class
from ayaserver.layers.linear.linear import Linear
from ayaserver.models.weights import Weight


@dataclass(frozen=True)
class Destination:
    """Where one checkpoint tensor goes: `shape[0]` rows of `target`, from `first_row` on."""

    name: str
    target: Matrix
    shape: tuple[int, ...]
    first_row: int = 0
    linear: Linear | None = None  # the owner of `target`, if it has one

    @classmethod
    def whole(cls, name: str, target: Matrix) -> "Destination":
        return cls(name, target, tuple(target.shape))

    def write(self, rows: slice, weights: Tensor) -> None:
        """Store some rows of the unquantized tensor."""
        first = self.first_row + rows.start
        if self.linear:
            self.linear.write(first, weights)
        else:
            assert isinstance(self.target, Tensor)
            self.target[first : first + len(weights)] = weights


class Projection:
    """Neighbours in one format share a `Linear`, each below the one before. Usually all do."""

    def __init__(
        self,
        formats: Mapping[Weight, OwnFormat],
        dtype: torch.dtype,
        device: torch.device,
        kernels: Kernels,
        gated: bool,
        bias: Tensor | None,
        lora: LowRank | None,
    ) -> None:
        """If `gated`, the result is SwiGLU of the output's two halves."""
        self._kernels, self._bias, self.lora = kernels, bias, lora
        self.parts: list[Linear] = []
        self.destinations: list[Destination] = []
        for format, run in groupby(formats, formats.__getitem__):
            weights, row = list(run), 0
            shape = sum(weight.shape[0] for weight in weights), weights[0].shape[1]
            self.parts.append(linear := linear_class(format)(format, shape, dtype, device, kernels))
            for weight in weights:
                place = Destination(weight.name, linear.matrix, weight.shape, row, linear)
                self.destinations.append(place)
                row += weight.shape[0]
        # SwiGLU is the matmul's epilogue, unless something must be added or joined before it.
        self.gates_in_matmul = gated and len(self.parts) == 1 and bias is None and lora is None
        self._gates_late = gated and not self.gates_in_matmul

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        kernels, segments, gates = self._kernels, batch.lora_segments, self._gates_late
        if self.lora and segments is not None:
            return kernels.lora(x, self._base, self.lora, segments, gates, batch.may_fork)
        return kernels.swiglu(self._base(x)) if gates else self._base(x)

    def _base(self, x: Tensor) -> Tensor:
        outputs = [part(x, self.gates_in_matmul) for part in self.parts]
        out = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
        return out if self._bias is None else out.add_(self._bias)
