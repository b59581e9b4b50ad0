"""A partial plan, for a layout or a format that only vLLM knows."""

from collections.abc import Sequence
from dataclasses import replace

from ayaserver import formats
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.checkpoint.outline import KvLayer
from ayaserver.planning.memory import kv_head_bytes
from ayaserver.planning.plan import DeviceBudget, Plan
from ayaserver.settings import Settings
from ayaserver.units import ITEMSIZE

USUAL_HEAD_DIM = 128  # for the share of an 8-bit cache's scales


def plan_roughly(
    plan: Plan, settings: Settings, checkpoint: Checkpoint, ranks: Sequence[DeviceBudget]
) -> Plan:
    """The weights and, where it is known, the least KV cache, shared out evenly."""
    weights = _weights_bytes(plan, checkpoint)
    cache = _cache_bytes(plan, settings, checkpoint) if weights else 0
    devices = {rank.name: rank for rank in ranks}.values()
    source = "its files' size" if checkpoint.file_bytes else "config.json"
    if cache:
        note = (
            f"Only this model's weights, from {source}, and the least KV cache are counted. vLLM "
            "measures its other needs as it starts."
        )
    elif weights:
        note = (
            f"Only this model's weights are counted, from {source}. The size of its KV cache is "
            "not known until vLLM starts."
        )
    else:
        note = (
            "This model's size is unknown: config.json does not tell it, and the weights are not "
            "at hand. `serve` will still try it."
        )
    shared = (
        replace(each, weights_bytes=weights // len(devices), kv_cache_bytes=cache // len(devices))
        for each in devices
    )
    return replace(
        plan,
        partial=True,
        weights_bytes=weights,
        devices=tuple(shared),
        notes=(*plan.notes, note),
    )


def _cache_bytes(plan: Plan, settings: Settings, checkpoint: Checkpoint) -> int:
    """One context, or --kv_cache_tokens. A sliding layer keeps only its window and one step."""
    layers = checkpoint.outline.kv_layers if checkpoint.outline else ()
    if model := checkpoint.architecture:
        layers = tuple(KvLayer(2 * model.kv_heads * model.head_dim, w) for w in model.windows)
    length, step = plan.max_model_len, plan.max_num_batched_tokens
    values = sum(
        per_token * (settings.kv_cache_tokens or min(length, (window or length) + step))
        for per_token, window in layers
    )
    return values * kv_head_bytes(plan, USUAL_HEAD_DIM) // USUAL_HEAD_DIM


def _weights_bytes(plan: Plan, checkpoint: Checkpoint) -> int:
    """0 stands for unknown."""
    outline, itemsize = checkpoint.outline, ITEMSIZE[plan.dtype]
    packed = formats.find(plan.quantization).bytes_per_weight
    if checkpoint.is_quantized and (checkpoint.file_bytes or not packed):
        return checkpoint.file_bytes
    in_files = checkpoint.file_bytes // ITEMSIZE.get(checkpoint.dtype or "", 4)
    parameters = in_files or (outline.parameters if outline else 0)
    quantizable = min(parameters, outline.quantizable) if outline else parameters
    return int(quantizable * (packed or itemsize)) + (parameters - quantizable) * itemsize
