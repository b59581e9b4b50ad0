"""One decoder layer of any family, with Q, K and V joined, and gate and up joined."""

from collections.abc import Iterator
from dataclasses import dataclass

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
        hidden, inner = model.hidden_size, model.intermediate_size
        queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
        self.qkv = empty_matrix(quantization, queries + 2 * keys, hidden, dtype, device)
        self.out = empty_matrix(quantization, hidden, queries, dtype, device)
        self.gate_up = empty_matrix(quantization, 2 * inner, hidden, dtype, device)
        self.down = empty_matrix(quantization, hidden, inner, dtype, device)
        self.norms = torch.empty(2 - model.parallel_block, hidden, dtype=dtype, device=device)
        self.cache = torch.empty(0)

    def slots(self) -> Iterator[Slot]:
        model, prefix = self.model, f"model.layers.{self.index}"
        keys, inner = model.kv_heads * model.head_dim, model.intermediate_size
        for matrix, module, parts in (
            (self.qkv, "self_attn", {"q": model.heads * model.head_dim, "k": keys, "v": keys}),
            (self.out, "self_attn", {"o": model.hidden_size}),
            (self.gate_up, "mlp", {"gate": inner, "up": inner}),
            (self.down, "mlp", {"down": model.hidden_size}),
        ):
            first_row = 0
            for part, rows in parts.items():
                name = f"{prefix}.{module}.{part}_proj.weight"
                yield Slot(name, matrix, (rows, matrix.shape[1]), first_row)
                first_row += rows
        for name, weight in zip(("input", "post_attention"), self.norms, strict=False):
            yield Slot.whole(f"{prefix}.{name}_layernorm.weight", weight)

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
