"""Fills a decoder's room for adapters, which starts as zeros."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ayaserver.checkpoint.shards import ADAPTER_WEIGHTS
from ayaserver.layers.decoder import Decoder
from ayaserver.layers.layer import Layer
from ayaserver.loading.reader import Reader
from ayaserver.loading.scan import cast_and_scan
from ayaserver.logs import event, log
from ayaserver.models.adapters import Adapter
from ayaserver.models.weights import ROLES, layer_name


def lora_factors(layer: Layer, matrix: str, adapter: int) -> tuple[Tensor, Tensor] | None:
    """Where an adapter's A, times its scale, and its transposed B lie, if the pool has room."""
    role = ROLES[matrix]
    if not (lora := layer.projections[role].lora):
        return None
    part = [name for name in ROLES if ROLES[name] == role].index(matrix)
    return lora.shrinks[adapter, part], lora.expands[adapter].split(lora.heights, 1)[part]


def load_adapters(decoder: Decoder, adapters: Sequence[Adapter]) -> None:
    layers = {layer_name(index): layer for index, layer in enumerate(decoder.layers)}
    for index, adapter in enumerate(adapters):
        reader, changes = Reader([adapter.folder / ADAPTER_WEIGHTS]), False
        for update in adapter.updates:
            layer = layers[update.layer]
            targets = lora_factors(layer, update.matrix, index)
            assert targets, "the pool has room wherever an adapter has updates"
            a, b = (reader.whole(name).to(layer.device, torch.float32) for name in update.tensors)
            factors = a * update.scale, b.T
            for name, saved, target in zip(update.tensors, factors, targets, strict=True):
                target[: update.rank] = cast_and_scan(reader, name, saved, decoder.dtype)
            changes |= all(factor.any() for factor in factors)
        event(f"loaded the adapter in {adapter.folder}", adapter=adapter.name, rank=adapter.rank)
        if not changes:
            log.warning(
                "The adapter in %s is all zeros, so it answers as the base model does. It was "
                "saved before training.",
                adapter.folder,
            )
