"""The one list of a model's weights. Sizes, header checks, loading and saving all follow it."""

import math
from dataclasses import dataclass
from functools import cache

from ayaserver.models.architecture import Architecture

EMBEDDING, NORM, HEAD = "model.embed_tokens", "model.norm", "lm_head"

# Matrices with the same role read the same input, so they are joined into one.
ROLES = {
    "self_attn.q_proj": "qkv",
    "self_attn.k_proj": "qkv",
    "self_attn.v_proj": "qkv",
    "self_attn.o_proj": "out",
    "mlp.gate_proj": "gate_up",
    "mlp.up_proj": "gate_up",
    "mlp.down_proj": "down",
}


@dataclass(frozen=True)
class Weight:
    name: str  # in a checkpoint
    shape: tuple[int, ...]
    module: str  # what a device map places, whole
    role: str  # within that module
    quantizable: bool = False


def layer_name(index: int) -> str:
    return f"model.layers.{index}"


def module_names(model: Architecture) -> list[str]:
    return [EMBEDDING, *map(layer_name, range(model.layers)), NORM, HEAD]


@cache
def weights_by_module(model: Architecture) -> dict[str, tuple[Weight, ...]]:
    """Every module's weights. A tied head is listed too, though it is the embeddings' tensor."""
    table, vector = (model.vocab_size, model.hidden_size), (model.hidden_size,)
    modules = {EMBEDDING: _only(EMBEDDING, table)}
    for layer in map(layer_name, range(model.layers)):
        matrices = [
            Weight(f"{layer}.{name}.weight", shape, layer, ROLES[name], quantizable=True)
            for name, shape in model.linear_shapes().items()
        ]
        norms = [Weight(f"{layer}.{n}.weight", vector, layer, "norm") for n in model.norm_names()]
        head_norms = [
            Weight(f"{layer}.{name}.weight", shape, layer, "head_norm")
            for name, shape in model.head_norm_shapes().items()
        ]
        biases = [
            Weight(f"{layer}.{name}.bias", shape[:1], layer, f"{ROLES[name]}_bias")
            for name, shape in model.linear_shapes().items()
            if name in model.biased
        ]
        modules[layer] = (*matrices, *norms, *head_norms, *biases)
    return modules | {NORM: _only(NORM, vector), HEAD: _only(HEAD, table)}


def layer_weights(model: Architecture) -> int:
    return sum(math.prod(weight.shape) for weight in weights_by_module(model)[layer_name(0)])


def stored_weights(model: Architecture) -> list[Weight]:
    """The weights that a checkpoint must have, and that take memory."""
    return [
        weight
        for module, weights in weights_by_module(model).items()
        if not (module == HEAD and model.tied_embeddings)
        for weight in weights
    ]


def _only(module: str, shape: tuple[int, ...]) -> tuple[Weight, ...]:
    return (Weight(f"{module}.weight", shape, module, "whole"),)
