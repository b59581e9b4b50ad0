"""The whole model: embeddings, layers and output head, each on the device that the plan gave it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from ayaserver.formats import OwnFormat
from ayaserver.formats.kv import KV_CODES
from ayaserver.kernels.batch import Batch, Needed
from ayaserver.kernels.packed import Matrix
from ayaserver.kernels.suite import Kernels, matmul_key
from ayaserver.layers.kv_pool import KvPool
from ayaserver.layers.layer import Hidden, Layer, Pending, normalize
from ayaserver.layers.projection import Destination
from ayaserver.layers.weights import LayerWeights
from ayaserver.models.adapters import LoraPool
from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import EMBEDDING, HEAD, NORM, layer_name, weights_by_module
from ayaserver.planning.plan import Plan


def on(device: torch.device) -> AbstractContextManager[object]:
    """Make `device` current, since Triton launches on the current device."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


class Decoder:
    """Allocates empty weights, which a loader fills through `destinations`."""

    def __init__(
        self,
        model: Architecture,
        plan: Plan,
        kernels: Mapping[str, Kernels],
        saved: Mapping[str, OwnFormat],
        lora_pool: LoraPool,
    ) -> None:
        """`saved` has each matrix's format in a quantized checkpoint."""
        self.model, self.kernels, self.lora_pool = model, kernels, lora_pool
        self.dtype: torch.dtype = getattr(torch, plan.dtype)
        self.destinations: list[Destination] = []

        def empty(module: str) -> Tensor:
            (weight,) = weights_by_module(model)[module]
            tensor = torch.empty(weight.shape, dtype=self.dtype, device=plan.device_map[module])
            self.destinations.append(Destination.whole(weight.name, tensor))
            return tensor

        @cache
        def rotations(place: str, rotates: bool) -> Tensor:
            return _rotations(model, plan.max_model_len, rotates).to(place)

        places = [plan.device_map[layer_name(index)] for index in range(model.layers)]
        self.kv_pools: dict[str, KvPool] = {}
        for place in dict.fromkeys(places):
            own = [index for index, other in enumerate(places) if other == place]
            pool = KvPool(
                model,
                own,
                KV_CODES.get(plan.kv_cache_dtype),
                self.dtype,
                torch.device(place),
                kernels[place],
            )
            self.kv_pools[place] = pool
        self.embeddings = empty(EMBEDDING)
        self.layers: list[Layer] = []
        for index, (place, rotates) in enumerate(zip(places, model.rope_layers, strict=True)):
            computing = self.dtype, torch.device(place), kernels[place]
            weights = LayerWeights(model, index, plan.quantization, saved, lora_pool, *computing)
            self.layers.append(Layer(weights, rotations(place, rotates), self.kv_pools[place]))
            self.destinations += weights.destinations
        self.norm = empty(NORM)
        self.head = self.embeddings if model.tied_embeddings else empty(HEAD)

    def matrices(self, device: torch.device) -> list[tuple[list[Matrix], bool]]:
        """The matrices on `device`, in lists that multiply alike, and whether each is gated."""
        found: list[tuple[Matrix, bool]] = [
            (linear.matrix, projection.gates_in_matmul)
            for layer in self.layers
            for projection in layer.projections.values()
            for linear in projection.parts
        ]
        shapes: dict[str, tuple[list[Matrix], bool]] = {}
        for matrix, gated in (*found, (self.head, False)):
            if matrix.device == device:
                shapes.setdefault(matmul_key(1, matrix, gated), ([], gated))[0].append(matrix)
        return list(shapes.values())

    def allocate_cache(self, blocks: int) -> None:
        """This comes after the load and the tuning, which borrow the memory."""
        for pool in self.kv_pools.values():
            pool.allocate(blocks)

    def forward(
        self,
        token_ids: Tensor,
        batch: Batch,
        side: torch.cuda.Stream | None = None,
        needed: Needed | None = None,
    ) -> Tensor:
        """Write the tokens' keys and values to the cache, and return their final hidden states."""
        hidden, batch = self.embed(token_ids), replace(batch, may_fork=side is not None)
        for device, layers in groupby(self.layers, lambda layer: layer.device):
            hidden, local_batch = _moved(hidden, device), batch.to(device)
            with on(device):
                for layer in layers:
                    if needed and layer is self.layers[-1]:
                        return self.conclude(layer.begin(hidden, local_batch), local_batch, needed)
                    hidden = layer.forward(hidden, local_batch, side)
        return self._final_norm(hidden)

    def embed(self, token_ids: Tensor) -> Hidden:
        embedded = functional.embedding(token_ids, self.embeddings)
        if self.model.embedding_scale != 1:
            embedded *= self.model.embedding_scale
        return embedded, ()

    def conclude(self, pending: Pending, batch: Batch, needed: Needed | None) -> Tensor:
        """The rest of the last layer. Tokens that are not `needed` get arbitrary states."""
        layer, count = self.layers[-1], len(pending.queries)
        if needed:
            tokens, batch = needed.to(layer.device)
            pending = Pending(*(each[tokens] for each in pending))
        mixed = layer.attention.attend(pending.queries, batch)
        states = self._final_norm(layer.finish(pending, mixed, batch))
        if not needed:
            return states
        whole = states.new_empty(count, states.shape[1])
        return whole.index_copy_(0, tokens.to(states.device), states)

    def _final_norm(self, hidden: Hidden) -> Tensor:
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
    """Cosines and sines by position. A layer without RoPE rotates by zero."""
    frequencies = torch.tensor(model.rope_frequencies) * rotates
    angles = torch.outer(torch.arange(positions, dtype=torch.float32), frequencies)
    return torch.stack((angles.cos(), angles.sin()), 1) * (model.rope_scale if rotates else 1)
