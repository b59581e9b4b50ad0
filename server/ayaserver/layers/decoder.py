"""The whole model: embeddings, layers and output head, each on the device that the plan gave it."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.formats import OwnFormat
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.packed import Matrix
from ayaserver.kernels.suite import Kernels, product_key
from ayaserver.layers.layer import Hidden, Layer, normalize
from ayaserver.layers.projection import Slot
from ayaserver.models.adapters import NO_ADAPTERS, LoraPool
from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import EMBEDDING, HEAD, NORM, layer_name, weights_by_module
from ayaserver.planning.plan import Plan


def on(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` current, since Triton launches on the current device."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class Decoder:
    """Allocates empty weights, which a loader fills through `slots`."""

    def __init__(
        self,
        model: Architecture,
        plan: Plan,
        kernels: Mapping[str, Kernels],
        saved: Mapping[str, OwnFormat] | None = None,
        lora_pool: LoraPool = NO_ADAPTERS,
    ) -> None:
        """`saved` has each matrix's format in a quantized checkpoint."""
        self.model, self.kernels, self.lora_pool = model, kernels, lora_pool
        self.dtype: torch.dtype = getattr(torch, plan.dtype)
        place = plan.device_map
        self._slots: list[Slot] = []
        # All of a device's layers in one tensor, so that one launch can move a token in them all.
        self.caches: dict[torch.device, Tensor] = {}

        def empty(module: str) -> Tensor:
            (weight,) = weights_by_module(model)[module]
            tensor = torch.empty(weight.shape, dtype=self.dtype, device=place[module])
            self._slots.append(Slot.whole(weight.name, tensor))
            return tensor

        @cache
        def rotations(device: str, rotates: bool) -> Tensor:
            return _rotations(model, plan.max_model_len, rotates).to(device)

        self.embeddings = empty(EMBEDDING)
        self.layers: list[Layer] = []
        for index, rotates in enumerate(model.rope_layers):
            device = place[layer_name(index)]
            turns = rotations(device, rotates)
            layer = Layer(
                model,
                index,
                plan.quantization,
                self.dtype,
                turns,
                kernels[device],
                saved,
                lora_pool,
            )
            self.layers.append(layer)
            self._slots += layer.slots
        self.norm = empty(NORM)
        self.head = self.embeddings if model.tied_embeddings else empty(HEAD)

    def slots(self) -> Iterator[Slot]:
        return iter(self._slots)

    def matrices(self, device: torch.device) -> list[tuple[list[Matrix], bool]]:
        """The matrices on `device`, in groups that multiply alike, and whether each is gated."""
        found: list[tuple[Matrix, bool]] = [
            (linear.matrix, projection.gates_in_product)
            for layer in self.layers
            for projection in layer.projections
            for linear in projection.parts
        ]
        groups: dict[str, tuple[list[Matrix], bool]] = {}
        for matrix, gated in (*found, (self.head, False)):
            if matrix.device == device:
                groups.setdefault(product_key(1, matrix, gated), ([], gated))[0].append(matrix)
        return list(groups.values())

    def allocate_cache(self, blocks: int) -> None:
        """This comes after the load and the tuning, which borrow the memory."""
        for device in dict.fromkeys(layer.device for layer in self.layers):
            caches = [layer.kv_cache for layer in self.layers if layer.device == device]
            shape = len(caches), *caches[0].shape(blocks)
            self.caches[device] = caches[0].entries.new_empty(shape)
            for kv_cache, entries in zip(caches, self.caches[device], strict=True):
                kv_cache.entries = entries

    def forward(
        self, token_ids: Tensor, batch: Batch, side: torch.cuda.Stream | None = None
    ) -> Tensor:
        """Write the rows' keys and values to the cache, and return their final hidden states."""
        embedded = functional.embedding(token_ids, self.embeddings)
        if self.model.embedding_scale != 1:
            embedded *= self.model.embedding_scale
        hidden: Hidden = embedded, ()
        batch = replace(batch, may_fork=side is not None)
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
