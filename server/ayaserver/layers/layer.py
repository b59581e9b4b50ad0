"""One decoder layer of any family, with Q, K and V joined, and gate and up joined."""

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from ayaserver.kernels.batch import Batch
from ayaserver.kernels.matrices import Matrix, empty_matrix
from ayaserver.kernels.suite import Kernels
from ayaserver.placement.architecture import Architecture

# The residual stream, and the updates that the next norm has yet to add to it.
Hidden = tuple[Tensor, tuple[Tensor, ...]]


@dataclass(frozen=True)
class Slot:
    """Where one checkpoint tensor goes: `shape[0]` rows of `target`, from `first_row` on."""

    name: str
    target: Matrix
    shape: tuple[int, ...]
    first_row: int = 0

    @classmethod
    def whole(cls, name: str, target: Matrix) -> "Slot":
        return cls(name, target, tuple(target.shape))


def normalize(
    kernels: Kernels, model: Architecture, hidden: Hidden, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Add the updates. Return the norm of the residual stream, and the stream."""
    scale = model.residual_scale
    return kernels.add_norm(*hidden, scale, weight, model.norm_eps, model.centered_norm)


class Layer:
    def __init__(
        self,
        model: Architecture,
        index: int,
        quantization: str,
        dtype: torch.dtype,
        rotations: Tensor,
        kernels: Kernels,
    ) -> None:
        self.model, self.index, self.rotations, self.kernels = model, index, rotations, kernels
        self.device = device = rotations.device
        self.slots: list[Slot] = []
        prefix, shapes = f"model.layers.{index}", model.linear_shapes()

        def joined(*names: str) -> Matrix:
            """One matrix for these linears, each below the one before."""
            *first_rows, height = accumulate((shapes[name][0] for name in names), initial=0)
            matrix = empty_matrix(quantization, height, shapes[names[0]][1], dtype, device)
            for name, first_row in zip(names, first_rows, strict=True):
                self.slots.append(Slot(f"{prefix}.{name}.weight", matrix, shapes[name], first_row))
            return matrix

        self.qkv = joined("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        self.out = joined("self_attn.o_proj")
        self.gate_up = joined("mlp.gate_proj", "mlp.up_proj")
        self.down = joined("mlp.down_proj")
        norm_names = model.norm_names()
        self.norms = torch.empty(len(norm_names), model.hidden_size, dtype=dtype, device=device)
        for name, weight in zip(norm_names, self.norms, strict=True):
            self.slots.append(Slot.whole(f"{prefix}.{name}.weight", weight))
        self.cache = torch.empty(0)

    def forward(self, hidden: Hidden, batch: Batch, side: torch.cuda.Stream | None) -> Hidden:
        """With a `side` stream, a parallel block runs its attention there, beside its MLP."""
        x, residual = normalize(self.kernels, self.model, hidden, self.norms[0])
        if not self.model.parallel_block:
            hidden = residual, (self._attend(x, batch),)
            x, residual = normalize(self.kernels, self.model, hidden, self.norms[1])
            return residual, (self._mlp(x),)
        if side is None:
            return residual, (self._attend(x, batch), self._mlp(x))
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            attended = self._attend(x, batch)
        updates = attended, self._mlp(x)
        main.wait_stream(side)
        return residual, updates

    def _attend(self, x: Tensor, batch: Batch) -> Tensor:
        kernels, model = self.kernels, self.model
        qkv = kernels.linear(x, self.qkv)
        queries = kernels.rope(qkv, self.rotations, model.rope_interleaved, self.cache, batch)
        window = model.windows[self.index]
        mixed = kernels.attention(queries, self.cache, batch, model.attention_scale, window)
        return kernels.linear(mixed, self.out)

    def _mlp(self, x: Tensor) -> Tensor:
        return self.kernels.linear(self.kernels.linear(x, self.gate_up, gated=True), self.down)
