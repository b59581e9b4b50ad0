"""LoRA adapters as plain data, and the room that they take together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import ROLES, weights_by_module

OWN_ADAPTER = ""  # the name of one that lies beside the weights: it serves as the model itself
RANK_STEP = 16  # the kernels take this many of an adapter's rows at a time


class MatrixUpdate(NamedTuple):
    """What an adapter adds to one matrix: `scale` times B times A."""

    layer: str  # such as model.layers.0
    matrix: str  # such as self_attn.q_proj
    rank: int
    scale: float
    tensors: tuple[str, ...] = ()  # the names of A and B, as saved


@dataclass(frozen=True)
class Adapter:
    name: str
    folder: Path
    rank: int  # the largest
    updates: tuple[MatrixUpdate, ...]  # none are known for a family that only vLLM serves
    varies: bool  # its config gives some matrices a rank or an alpha of their own
    fingerprint: str = ""  # of its config and weights
    # As a transformers tokenizer holds it: a source, or several by name. None if it came without.
    chat_template: str | dict[str, str] | None = field(default=None, hash=False)


@dataclass(frozen=True)
class LoraPool:
    """All adapters side by side: each gets the largest rank, and room wherever any has updates."""

    names: tuple[str, ...] = ()
    rank: int = 0
    places: frozenset[tuple[str, str]] = frozenset()  # a layer's name, and a role in it

    @classmethod
    def of(cls, adapters: Sequence[Adapter]) -> "LoraPool":
        rank = max((adapter.rank for adapter in adapters), default=0)
        return cls(
            names=tuple(adapter.name for adapter in adapters),
            rank=-(-rank // RANK_STEP) * RANK_STEP,
            places=frozenset((u.layer, ROLES[u.matrix]) for a in adapters for u in a.updates),
        )

    def values(self, model: Architecture, module: str) -> int:
        """How many numbers it holds for one module of a device map."""
        adapted = (w for w in weights_by_module(model)[module] if (module, w.role) in self.places)
        return len(self.names) * self.rank * sum(sum(weight.shape) for weight in adapted)


NO_ADAPTERS = LoraPool()
