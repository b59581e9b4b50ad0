"""Flags that would make a model fit. Each is proved by planning again with it."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from ayaserver import formats
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.checkpoint.tensors import saved_formats
from ayaserver.errors import StartupError
from ayaserver.formats.gptq import USUAL_OPTIONS
from ayaserver.hardware.cards import Hardware
from ayaserver.planning.device_map import is_auto
from ayaserver.planning.plan import Plan, Remedy
from ayaserver.planning.planner import plan_memory
from ayaserver.planning.unpacking import with_unpacking
from ayaserver.settings import Settings

MAX_REMEDIES = 6
MAX_FLAGS = 3
_SHORTEST_CONTEXT = 1024
_GPUS_IN_A_NODE = 8

# What a change costs, a flag, and its values from the mildest on.
_Lever = tuple[str, str, list[Any]]


# Which backend would serve with these settings, which a remedy may change. It raises
# `StartupError` for settings that this backend would refuse, so that those are never offered.
BackendFor = Callable[[Settings], str]


def plan_with_remedies(
    settings: Settings,
    checkpoint: Checkpoint,
    hardware: Hardware,
    backend_for: BackendFor,
    fixed: Container[str] = (),
) -> Plan:
    """A misfit is a plan too; only contradictory settings raise. No remedy sets a `fixed` flag."""
    plan = plan_memory(settings, checkpoint, hardware, backend_for(settings))
    if plan.fits:
        return with_unpacking(plan, checkpoint, hardware)
    at_four_bits = cache_at_four_bits(settings, checkpoint, hardware, plan.backend)
    return replace(
        plan,
        remedies=_fitting_flags(plan, settings, checkpoint, hardware, backend_for, fixed),
        gpus_needed=_fitting_gpus(settings, checkpoint, hardware, plan.backend),
        four_bit_kv_tokens=None if "quantization" in fixed else at_four_bits,
    )


def _fitting_flags(
    plan: Plan,
    settings: Settings,
    checkpoint: Checkpoint,
    hardware: Hardware,
    backend_for: BackendFor,
    fixed: Container[str],
) -> tuple[Remedy, ...]:
    """Try each lever alone, then with others, leaving out any set that holds a smaller one."""

    def attempt(changes: dict[str, Any]) -> Plan | None:
        changed = replace(settings, **changes)
        try:
            candidate = plan_memory(changed, checkpoint, hardware, backend_for(changed))
        except StartupError:
            return None
        return candidate if candidate.fits else None

    levers = list(_levers(plan, settings, checkpoint, hardware))
    levers = [(cost, flag, values) for cost, flag, values in levers if values and flag not in fixed]
    found: list[tuple[set[str], Remedy]] = []
    for size in range(1, MAX_FLAGS + 1):
        for chosen in combinations(levers, size):
            changes = {flag: values[-1] for _, flag, values in chosen}
            if len(changes) < size or (size > 1 and any(f <= set(changes) for f, _ in found)):
                continue
            if not (fitted := attempt(changes)):
                continue
            for _, flag, values in chosen:  # ease each flag as far as still fits
                for value in values[:-1]:
                    if milder := attempt(changes | {flag: value}):
                        changes[flag], fitted = value, milder
                        break
            remedy = Remedy(
                flags=tuple(word for k, v in changes.items() for word in (f"--{k}", str(v))),
                kv_cache_tokens=fitted.kv_cache_tokens,
                cost="; ".join(cost for cost, _, _ in chosen),
            )
            found.append((set(changes), remedy))
    return tuple(remedy for _, remedy in found[:MAX_REMEDIES])


def _fitting_gpus(
    settings: Settings, checkpoint: Checkpoint, hardware: Hardware, backend: str
) -> int | None:
    """How many cards fit with the same flags, if adding empty ones like the first would help."""
    gpus = hardware.gpus
    while 0 < len(gpus) < _GPUS_IN_A_NODE:
        gpus += (replace(gpus[0], free_bytes=gpus[0].total_bytes),)
        if plan_memory(settings, checkpoint, replace(hardware, gpus=gpus), backend).fits:
            return len(gpus)
    return None


def cache_at_four_bits(
    settings: Settings, checkpoint: Checkpoint, hardware: Hardware, backend: str
) -> int | None:
    """No flag makes such a checkpoint, so it is not among the remedies."""
    if not checkpoint.architecture or checkpoint.unsupported:
        return None
    saved = saved_formats(checkpoint.architecture, {"quantization_config": USUAL_OPTIONS}, None)
    packed = replace(checkpoint, quantization=USUAL_OPTIONS["quant_method"], formats=saved)
    plan = plan_memory(replace(settings, quantization="none"), packed, hardware, backend)
    return plan.kv_cache_tokens or None


def _levers(
    plan: Plan, settings: Settings, checkpoint: Checkpoint, hardware: Hardware
) -> Iterator[_Lever]:
    cards, vllm = len(hardware.gpus), plan.backend == "vllm"
    if not is_auto(settings.device_map):
        yield "replaces your map", "device_map", ["auto"]
    if vllm:
        yield from _more_workers(settings, checkpoint, cards)
    if plan.dtype == "float32":
        yield "16-bit arithmetic", "dtype", ["float16" if cards else "bfloat16"]
    if not checkpoint.is_quantized:
        yield from _smaller_formats(plan, settings, hardware)
    if plan.kv_cache_dtype == "auto":
        # On vLLM, only FP8 works with every kind of attention.
        yield "a slight loss", "kv_cache_dtype", ["fp8" if vllm else "int8"]
    if cards:
        shares = [n / 100 for n in range(1, 100) if n / 100 > settings.gpu_memory_utilization]
        yield "leaves less headroom", "gpu_memory_utilization", shares
    if settings.max_num_batched_tokens:
        steps = [n for n in (2048, 512) if plan.max_num_seqs <= n < plan.max_num_batched_tokens]
        yield "slower prompts", "max_num_batched_tokens", steps
    if settings.max_num_seqs > 128:
        yield "fewer requests at once", "max_num_seqs", [128]
    if settings.kv_cache_tokens:
        shortest = settings.max_model_len or _SHORTEST_CONTEXT
        yield "a smaller cache", "kv_cache_tokens", _halves(settings.kv_cache_tokens, shortest)
    else:
        yield "a shorter context", "max_model_len", _halves(plan.max_model_len, _SHORTEST_CONTEXT)


def _smaller_formats(plan: Plan, settings: Settings, hardware: Hardware) -> Iterator[_Lever]:
    gpus, vllm = hardware.gpus, plan.backend == "vllm"
    has_bitsandbytes = gpus and settings.load_format != "dummy"
    now = formats.find(plan.quantization).bytes_per_weight or math.inf
    for format in formats.FORMATS.values():
        lacking = (
            (format.needs_fp8 and not hardware.has_fp8)
            or (format.is_bitsandbytes and not has_bitsandbytes)
            or (format.needs_16_bits and plan.dtype == "float32")
        )
        if (
            plan.backend in format.made_by
            and (format.bytes_per_weight or now) < now
            and not (vllm and lacking)
        ):
            yield format.cost, "quantization", [format.name]


def _more_workers(settings: Settings, checkpoint: Checkpoint, cards: int) -> Iterator[_Lever]:
    width, stages = settings.tensor_parallel_size, settings.pipeline_parallel_size
    if not formats.find(checkpoint.quantization).is_bitsandbytes:  # vLLM cannot slice these
        wider = [n for n in range(width + 1, cards // stages + 1) if n.bit_count() == 1]
        yield "uses more cards", "tensor_parallel_size", wider
    deeper = list(range(stages + 1, cards // width + 1))
    yield "uses more cards, one after another", "pipeline_parallel_size", deeper


def _halves(start: int, least: int) -> list[int]:
    """The powers of two below `start`, down to `least`."""
    powers = (2**power for power in range(start.bit_length(), 0, -1))
    return [*(n for n in powers if least < n < start), least] if least < start else []
