"""How far the instructions that unpack quantized weights hold back decoding on AMD's cards."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.formats import format_of
from ayaserver.formats.format import PackedFormat
from ayaserver.hardware.cards import Hardware, Spec, identify
from ayaserver.models.weights import weights_by_module
from ayaserver.planning.plan import Plan

# For each weight, in the leanest matmul of up to 16 tokens, as `python -m benchmarks.amd` counts.
VALU_INSTRUCTIONS = {
    "float16": {"int8": 1.45, "fp8": 2.45, "int4": 1.67, "nf4": 4.02},
    "bfloat16": {"int8": 1.7, "fp8": 4.45, "int4": 2.67, "nf4": 4.02},
}
# Likewise the matrix cores' passes, each as long as a VALU instruction, by counted target.
MATRIX_PASSES = {"gfx90a": 2, "gfx942": 1, "gfx950": 0.5}
_LANES = 64  # that a compute unit serves in a cycle


def shares(card: Spec, bytes_per_weight: float, valu: float, passes: float) -> tuple[float, float]:
    """Of the card's bandwidth: if VALU and matrix work take turns, and if they overlap wholly."""
    affordable = card.compute_units * _LANES * card.clock * bytes_per_weight / card.bandwidth
    return min(affordable / (valu + passes), 1), min(affordable / max(valu, passes), 1)


def with_unpacking(plan: Plan, checkpoint: Checkpoint, hardware: Hardware) -> Plan:
    """Lower the plan's speed, which so far counts only bandwidth. vLLM has other kernels."""
    speed = plan.decode_tokens_per_second
    if not speed or plan.backend != "torch" or plan.dtype not in VALU_INSTRUCTIONS:
        return plan
    least = most = 1 / speed
    for seconds, (worst, best) in _matrices(plan, checkpoint, hardware):
        least += seconds / best - seconds
        most += seconds / worst - seconds
    if least == most:
        return plan
    return replace(plan, decode_tokens_per_second=1 / least, tokens_per_second_in_turns=1 / most)


def _matrices(
    plan: Plan, checkpoint: Checkpoint, hardware: Hardware
) -> Iterator[tuple[float, tuple[float, float]]]:
    """For each packed matrix on a counted card: the time to read it, and its `shares`."""
    assert checkpoint.architecture
    cards = {f"cuda:{index}": identify(gpu) for index, gpu in enumerate(hardware.gpus)}
    for module, weights in weights_by_module(checkpoint.architecture).items():
        card = cards.get(plan.device_map[module])
        for weight in weights:
            format = format_of(weight, plan.quantization, checkpoint.formats)
            if card and card.target in MATRIX_PASSES and isinstance(format, PackedFormat):
                packing = format.packing(weight.shape[1])
                size, valu = packing.memory_bytes(*weight.shape), VALU_INSTRUCTIONS[plan.dtype]
                work = valu[packing.code], MATRIX_PASSES[card.target]
                yield size / card.bandwidth, shares(card, size / math.prod(weight.shape), *work)
