"""One decoder layer of any family."""

from typing import NamedTuple

import torch
from torch import Tensor

from ayaserver.kernels.batch import Batch
from ayaserver.kernels.streams import ORDINARY, library_matmuls_may_overlap, offshoot
from ayaserver.kernels.suite import Kernels
from ayaserver.layers.attention import Attention
from ayaserver.layers.kv_pool import KvPool
from ayaserver.layers.mlp import Mlp
from ayaserver.layers.weights import LayerWeights
from ayaserver.models.architecture import Architecture
from ayaserver.sizes import MATMUL_TOKENS

# The residual stream, and the updates that the next norm has yet to add to it.
Hidden = tuple[Tensor, tuple[Tensor, ...]]


class Pending(NamedTuple):
    """A layer's tokens once their keys and values are stored, and before they attend."""

    normed: Tensor
    residual: Tensor
    queries: Tensor


def normalize(
    kernels: Kernels, model: Architecture, hidden: Hidden, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Add the updates. Return the norm of the residual stream, and the stream."""
    scale = model.residual_scale
    return kernels.add_norm(*hidden, scale, weight, model.norm_eps, model.centered_norm)


class Layer:
    def __init__(self, weights: LayerWeights, rotations: Tensor, kv_pool: KvPool) -> None:
        self.model, self.kernels, self.device = weights.model, weights.kernels, weights.device
        self.attention, self.mlp = Attention(weights, rotations, kv_pool), Mlp(weights)
        self.norms = weights.vectors("norm")[0].view(-1, self.model.hidden_size)
        # By role. The largest is first, since the start tunes them in this order.
        self.projections = {
            "gate_up": self.mlp.gate_up_proj,
            "down": self.mlp.down_proj,
            "qkv": self.attention.qkv_proj,
            "out": self.attention.out_proj,
        }

    def forward(self, hidden: Hidden, batch: Batch, side: torch.cuda.Stream | None) -> Hidden:
        """With a `side` stream, a parallel block runs its attention there, beside its MLP."""
        if self.model.parallel_block and side is not None:
            x, residual = normalize(self.kernels, self.model, hidden, self.norms[0])
            fork = self._side_by_side if library_matmuls_may_overlap() else self._attending_aside
            return residual, fork(x, batch, side)
        pending = self.begin(hidden, batch)
        return self.finish(pending, self.attention.attend(pending.queries, batch), batch)

    def begin(self, hidden: Hidden, batch: Batch) -> Pending:
        x, residual = normalize(self.kernels, self.model, hidden, self.norms[0])
        return Pending(x, residual, self.attention.store(self.attention.qkv_proj(x, batch), batch))

    def finish(self, pending: Pending, mixed: Tensor, batch: Batch) -> Hidden:
        """`mixed` is what the queries attended to."""
        (x, residual, _), attended = pending, self.attention.out_proj(mixed, batch)
        if self.model.parallel_block:
            return residual, (attended, self.mlp(x, batch))
        x, residual = normalize(self.kernels, self.model, (residual, (attended,)), self.norms[1])
        return residual, (self.mlp(x, batch),)

    def _side_by_side(
        self, x: Tensor, batch: Batch, side: torch.cuda.Stream
    ) -> tuple[Tensor, Tensor]:
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            queries = self.attention.store(self.attention.qkv_proj(x, batch), batch)
            mixed = self.attention.attend(queries, batch)
        fed = self.mlp(x, batch)
        # Without the side's priority, the last matmul fills the gap between the MLP's two.
        # Longer steps unpack their matrices, and each stream would keep its own room for that.
        last = side
        if len(x) <= MATMUL_TOKENS:
            (last := offshoot(side, ORDINARY)).wait_stream(side)
        with torch.cuda.stream(last):
            attended = self.attention.out_proj(mixed, batch)
        main.wait_stream(last)
        return attended, fed

    def _attending_aside(
        self, x: Tensor, batch: Batch, side: torch.cuda.Stream
    ) -> tuple[Tensor, Tensor]:
        """Every matmul stays on the main stream."""
        main, qkv = torch.cuda.current_stream(), self.attention.qkv_proj(x, batch)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            mixed = self.attention.attend(self.attention.store(qkv, batch), batch)
        fed = self.mlp(x, batch)
        main.wait_stream(side)
        return self.attention.out_proj(mixed, batch), fed
