"""The whole model: embeddings, layers and output head, each on the device that the plan gave it."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.kernels.batch import Batch
from ayaserver.kernels.matrices import Matrix
from ayaserver.kernels.suite import Kernels
from ayaserver.layers.layer import Hidden, Layer, Slot, normalize
from ayaserver.placement.architecture import Architecture
from ayaserver.placement.memory import KV_BLOCK_TOKENS
from ayaserver.placement.plan import Plan


def on(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` current, since Triton launches on the current device."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class Decoder:
    """Allocates empty weights, which a loader fills through `slots`."""

    def __init__(self, model: Architecture, plan: Plan, kernels: Mapping[str, Kernels]) -> None:
        self.model, self.kernels = model, kernels
        self.dtype: torch.dtype = getattr(torch, plan.dtype)
        place = plan.device_map

        def empty(module: str, *shape: int) -> Tensor:
            return torch.empty(shape, dtype=self.dtype, device=place[module])

        @cache
        def rotations(device: str, rotates: bool) -> Tensor:
            return _rotations(model, plan.max_model_len, rotates).to(device)

        table = model.vocab_size, model.hidden_size
        self.embeddings = empty("model.embed_tokens", *table)
        self.head = self.embeddings if model.tied_embeddings else empty("lm_head", *table)
        self.norm = empty("model.norm", model.hidden_size)
        self.layers: list[Layer] = []
        for index, rotates in enumerate(model.rope_layers):
            device = place[f"model.layers.{index}"]
            turns = rotations(device, rotates)
            layer = Layer(model, index, plan.quantization, self.dtype, turns, kernels[device])
            self.layers.append(layer)

    def slots(self) -> Iterator[Slot]:
        yield Slot.whole("model.embed_tokens.weight", self.embeddings)
        for layer in self.layers:
            yield from layer.slots
        yield Slot.whole("model.norm.weight", self.norm)
        if not self.model.tied_embeddings:
            yield Slot.whole("lm_head.weight", self.head)

    def matrices(self, device: torch.device) -> list[tuple[list[Matrix], bool]]:
        """The matrices on `device`, grouped by their role, and whether that role is gated."""
        layers = [layer for layer in self.layers if layer.device == device]
        roles: list[tuple[list[Matrix], bool]] = [
            ([getattr(layer, role) for layer in layers], role == "gate_up")
            for role in ("gate_up", "down", "qkv", "out")
        ]
        roles.append(([self.head] if self.head.device == device else [], False))
        return [(matrices, gated) for matrices, gated in roles if matrices]

    def allocate_cache(self, blocks: int) -> None:
        shape = 2, self.model.kv_heads, blocks, KV_BLOCK_TOKENS, self.model.head_dim
        for layer in self.layers:
            layer.cache = torch.empty(shape, dtype=self.dtype, device=layer.device)

    def forward(
        self, token_ids: Tensor, batch: Batch, side: torch.cuda.Stream | None = None
    ) -> Tensor:
        """Write the rows' keys and values to the cache, and return their final hidden states."""
        embedded = functional.embedding(token_ids, self.embeddings)
        if self.model.embedding_scale != 1:
            embedded *= self.model.embedding_scale
        hidden: Hidden = embedded, ()
        for device, layers in groupby(self.layers, lambda layer: layer.device):
            hidden, local_batch = _moved(hidden, device), batch.to(device)
            with on(device):
                for layer in layers:
                    hidden = layer.forward(hidden, local_batch, side)
        device = self.norm.device
        with on(device):
            kernels = self.kernels[str(device)]
            normed, _ = normalize(kernels, self.model, _moved(hidden, device), self.norm)
        return normed.to(self.head.device)

    def logits(self, hidden: Tensor) -> Tensor:
        with on(self.head.device):
            logits = self.kernels[str(self.head.device)].linear(hidden, self.head)
        return logits.float().mul_(self.model.logit_scale)


def _moved(hidden: Hidden, device: torch.device) -> Hidden:
    residual, updates = hidden
    return residual.to(device), tuple(update.to(device) for update in updates)


def _rotations(model: Architecture, positions: int, rotates: bool) -> Tensor:
    """Cosines and sines by position. A layer without RoPE turns by zero."""
    frequencies = torch.tensor(model.rope_frequencies) * rotates
    angles = torch.outer(torch.arange(positions, dtype=torch.float32), frequencies)
    return torch.stack((angles.cos(), angles.sin()), 1) * (model.rope_scale if rotates else 1)
