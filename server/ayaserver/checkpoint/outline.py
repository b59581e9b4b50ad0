"""The size of a model whose layout only transformers knows, from `config.json` alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ayaserver.logs import log
from ayaserver.models.config import Config, count, section


class KvLayer(NamedTuple):
    values_per_token: int
    window: int | None


@dataclass(frozen=True, kw_only=True)
class Outline:
    parameters: int
    quantizable: int  # those in the layers' matrices
    kv_layers: tuple[KvLayer, ...]  # none where the cache is not a key and a value for each token


def read_outline(config: Config) -> Outline | None:
    """Build the model without memory. This takes seconds, and runs none of a checkpoint's code."""
    import torch
    from transformers import (
        CONFIG_MAPPING,
        MODEL_FOR_CAUSAL_LM_MAPPING,
        AutoModelForCausalLM,
        AutoModelForImageTextToText,
    )

    count(config | section(config, "text_config"), "num_hidden_layers", 1, most=1024)
    plain = {key: value for key, value in config.items() if key != "quantization_config"}
    try:
        parsed = CONFIG_MAPPING[config["model_type"]].from_dict(plain)
        plain_text = type(parsed) in MODEL_FOR_CAUSAL_LM_MAPPING  # unlike Aya Vision
        builder: Any = AutoModelForCausalLM if plain_text else AutoModelForImageTextToText
        with torch.device("meta"):
            model = builder.from_config(parsed, trust_remote_code=False)
    except Exception as error:  # each family checks its config in its own way
        reason = " ".join(str(error).split())[:200]
        log.warning("transformers cannot build this model from config.json: %s", reason)
        return None
    weights = dict(model.named_parameters())  # a tied head is listed once
    tables = {id(model.get_input_embeddings().weight), id(model.get_output_embeddings().weight)}
    matrices = [w for w in weights.values() if w.dim() > 1 and id(w) not in tables]
    return Outline(
        parameters=sum(weight.numel() for weight in weights.values()),
        quantizable=sum(weight.numel() for weight in matrices),
        kv_layers=_kv_layers(model, parsed.get_text_config()),
    )


def _kv_layers(model: Any, config: Any) -> tuple[KvLayer, ...]:
    """A hybrid's other layers keep a state that does not grow with the context."""
    kinds = dict(enumerate(getattr(config, "layer_types", None) or ()))
    layers = []
    for module in model.get_decoder().modules():
        if keys := getattr(module, "k_proj", None):
            values = len(keys.weight) + len((getattr(module, "v_proj", None) or keys).weight)
        elif hasattr(module, "qkv_proj") and hasattr(module, "o_proj"):
            values = len(module.qkv_proj.weight) - module.o_proj.weight.shape[1]
        else:
            continue
        slides = kinds.get(getattr(module, "layer_idx", -1)) == "sliding_attention"
        layers.append(KvLayer(values, config.sliding_window if slides else None))
    return tuple(layers)
