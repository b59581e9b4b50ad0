"""One decoder layer of any family, with Q, K and V joined, and gate and up joined."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from ayaserver.formats import OwnFormat, format_of, own
from ayaserver.kernels.batch import Batch, HeadNorm
from ayaserver.kernels.lora_reference import LowRank
from ayaserver.kernels.streams import ORDINARY, offshoot
from ayaserver.kernels.suite import Kernels
from ayaserver.layers.kv_cache import KvCache
from ayaserver.layers.projection import Projection, Slot
from ayaserver.models.adapters import NO_ADAPTERS, LoraPool
from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import layer_name, weights_by_module
from ayaserver.sizes import MATMUL_TOKENS

# The residual stream, and the updates that the next norm has yet to add to it.
Hidden = tuple[Tensor, tuple[Tensor, ...]]

_ROLES = ("qkv", "out", "gate_up", "down")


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
        saved: Mapping[str, OwnFormat] | None = None,
        lora_pool: LoraPool = NO_ADAPTERS,
    ) -> None:
        """`saved` has each matrix's format in a quantized checkpoint."""
        self.model, self.kernels, self.device = model, kernels, rotations.device
        weights = weights_by_module(model)[layer_name(index)]

        vectors: list[Slot] = []

        def joined(role: str) -> list[Tensor]:
            """The small weights of a role, in one tensor, and then each one's part of that."""
            parts = [weight for weight in weights if weight.role == role]
            if not parts:
                return []
            sizes = [part.shape[0] for part in parts]
            whole = torch.empty(sum(sizes), *parts[0].shape[1:], dtype=dtype, device=self.device)
            pieces = whole.split(sizes)
            vectors.extend(Slot.whole(w.name, to) for w, to in zip(parts, pieces, strict=True))
            return [whole, *pieces]

        def low_rank(role: str) -> LowRank:
            heights, widths = zip(*(w.shape for w in weights if w.role == role), strict=True)
            zeros, count = (
                partial(torch.zeros, dtype=dtype, device=self.device),
                len(lora_pool.names),
            )
            shrinks = zeros(count, len(heights), lora_pool.rank, widths[0])
            return LowRank(shrinks, zeros(count, lora_pool.rank, sum(heights)), heights)

        self.updates = {
            r: low_rank(r) for r in _ROLES if (layer_name(index), r) in lora_pool.places
        }
        self._biases = {role: found[0] for role in _ROLES if (found := joined(f"{role}_bias"))}
        # SwiGLU is the product's last step, unless something must be added before it.
        self._gates_late = "gate_up" in self._biases or "gate_up" in self.updates

        def projection(role: str, gated: bool = False) -> Projection:
            parts = [weight for weight in weights if weight.role == role]
            formats = {part: own(format_of(part, quantization, saved or {})) for part in parts}
            return Projection(formats, dtype, self.device, kernels, gated)

        self.qkv_proj, self.out_proj = projection("qkv"), projection("out")
        self.gate_up_proj, self.down_proj = (
            projection("gate_up", not self._gates_late),
            projection("down"),
        )
        # The largest first, since the start tunes them in this order.
        self.projections = self.gate_up_proj, self.down_proj, self.qkv_proj, self.out_proj
        self.norms = joined("norm")[0].view(-1, model.hidden_size)
        self._head_norm = None
        if gains := joined("head_norm"):
            self._head_norm = HeadNorm(gains[1], gains[2], model.norm_eps, model.centered_norm)
        in_order = self.qkv_proj, self.out_proj, self.gate_up_proj, self.down_proj
        self.slots = [slot for each in in_order for slot in each.slots] + vectors
        self._by_role = dict(zip(_ROLES, in_order, strict=True))
        self.kv_cache = KvCache(model, model.windows[index], dtype, rotations, kernels)

        # Only programs written against the release use these and `cache`.
        self.index, self.rotations = index, rotations
        self.qkv, self.out, self.gate_up, self.down = (each.parts[0].matrix for each in in_order)

    @property
    def cache(self) -> Tensor:
        return self.kv_cache.entries

    @cache.setter
    def cache(self, entries: Tensor) -> None:
        self.kv_cache.entries = entries

    def forward(self, hidden: Hidden, batch: Batch, side: torch.cuda.Stream | None) -> Hidden:
        """With a `side` stream, a parallel block runs its attention there, beside its MLP."""
        x, residual = normalize(self.kernels, self.model, hidden, self.norms[0])
        if self.model.parallel_block and side is not None:
            return residual, self._side_by_side(x, batch, side)
        attended = self._project("out", self._attend(x, batch), batch)
        if self.model.parallel_block:
            return residual, (attended, self._mlp(x, batch))
        x, residual = normalize(self.kernels, self.model, (residual, (attended,)), self.norms[1])
        return residual, (self._mlp(x, batch),)

    def _side_by_side(
        self, x: Tensor, batch: Batch, side: torch.cuda.Stream
    ) -> tuple[Tensor, Tensor]:
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            mixed = self._attend(x, batch)
        fed = self._mlp(x, batch)
        # Without the side's priority, the last product fills the gap between the MLP's two.
        # Longer steps unpack their matrices, and each stream would keep its own room for that.
        last = side
        if len(x) <= MATMUL_TOKENS:
            (last := offshoot(side, ORDINARY)).wait_stream(side)
        with torch.cuda.stream(last):
            attended = self._project("out", mixed, batch)
        main.wait_stream(last)
        return attended, fed

    def _attend(self, x: Tensor, batch: Batch) -> Tensor:
        queries = self.kv_cache.store(self._project("qkv", x, batch), batch, self._head_norm)
        return self.kv_cache.attend(queries, batch)

    def _mlp(self, x: Tensor, batch: Batch) -> Tensor:
        return self._project("down", self._project("gate_up", x, batch), batch)

    def _project(self, role: str, x: Tensor, batch: Batch) -> Tensor:
        base, gates = partial(self._base, role), role == "gate_up" and self._gates_late
        if batch.groups is not None and role in self.updates:
            update = self.updates[role]
            return self.kernels.lora(x, base, update, batch.groups, gates, batch.may_fork)
        return self.kernels.swiglu(base(x)) if gates else base(x)

    def _base(self, role: str, x: Tensor) -> Tensor:
        out = self._by_role[role](x)
        return out.add_(self._biases[role]) if role in self._biases else out
