"""Flags that would make a model fit. Each is proved by planning again with it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from ayaserver.errors import StartupError
from ayaserver.placement.budget import Plan, Remedy
from ayaserver.placement.checkpoint import Checkpoint
from ayaserver.placement.device_map import is_auto
from ayaserver.placement.hardware import Hardware
from ayaserver.placement.planner import draft_plan
from ayaserver.settings import Settings

MAX_REMEDIES = 6
MAX_FLAGS = 3
_SHORTEST_CONTEXT = 1024
_GPUS_IN_A_NODE = 8
_FP8_TARGETS = ("gfx942", "gfx950", "sm_89", "sm_90")

# What a change costs, a flag, and its values from the mildest on.
_Lever = tuple[str, str, list[Any]]


def find_remedies(
    plan: Plan, settings: Settings, checkpoint: Checkpoint, hardware: Hardware
) -> tuple[Remedy, ...]:
    """Try each lever alone, then with others, leaving out any set that holds a smaller one."""

    def attempt(changes: dict[str, Any]) -> Plan | None:
        try:
            candidate = draft_plan(replace(settings, **changes), checkpoint, hardware)
        except StartupError:
            return None
        return candidate if candidate.fits else None

    levers = [lever for lever in _levers(plan, settings, checkpoint, hardware) if lever[2]]
    found: list[tuple[set[str], Remedy]] = []
    for size in range(1, MAX_FLAGS + 1):
        for group in combinations(levers, size):
            changes = {flag: values[-1] for _, flag, values in group}
            if len(changes) < size or (size > 1 and any(f <= set(changes) for f, _ in found)):
                continue
            if not (fitted := attempt(changes)):
                continue
            for _, flag, values in group:  # ease each flag as far as still fits
                for value in values[:-1]:
                    if milder := attempt(changes | {flag: value}):
                        changes[flag], fitted = value, milder
                        break
            remedy = Remedy(
                flags=tuple(word for k, v in changes.items() for word in (f"--{k}", str(v))),
                kv_cache_tokens=fitted.kv_cache_tokens,
                cost="; ".join(cost for cost, _, _ in group),
            )
            found.append((set(changes), remedy))
    return tuple(remedy for _, remedy in found[:MAX_REMEDIES])


def count_gpus_needed(settings: Settings, checkpoint: Checkpoint, hardware: Hardware) -> int | None:
    """How many cards fit with the same flags, if adding empty ones like the first would help."""
    gpus = hardware.gpus
    while 0 < len(gpus) < _GPUS_IN_A_NODE:
        gpus += (replace(gpus[0], free_bytes=gpus[0].total_bytes),)
        if draft_plan(settings, checkpoint, replace(hardware, gpus=gpus)).fits:
            return len(gpus)
    return None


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
    if checkpoint.quantization == "none":
        has_fp8 = cards and all(gpu.target in _FP8_TARGETS for gpu in hardware.gpus)
        if plan.quantization == "none" and (has_fp8 or not vllm):
            yield "a small loss in quality", "quantization", ["fp8" if vllm else "int8"]
        vllm_has_nf4 = cards and plan.dtype != "float32" and settings.load_format != "dummy"
        if plan.quantization != "nf4" and (vllm_has_nf4 or not vllm):
            yield "a larger loss in quality", "quantization", ["nf4"]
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


def _more_workers(settings: Settings, checkpoint: Checkpoint, cards: int) -> Iterator[_Lever]:
    width, stages = settings.tensor_parallel_size, settings.pipeline_parallel_size
    if checkpoint.quantization not in ("int8", "nf4", "fp4"):  # vLLM cannot slice these
        wider = [n for n in range(width + 1, cards // stages + 1) if n.bit_count() == 1]
        yield "uses more cards", "tensor_parallel_size", wider
    deeper = list(range(stages + 1, cards // width + 1))
    yield "uses more cards, one after another", "pipeline_parallel_size", deeper


def _halves(start: int, least: int) -> list[int]:
    """The powers of two below `start`, down to `least`."""
    powers = (2**power for power in range(start.bit_length(), 0, -1))
    return [*(n for n in powers if least < n < start), least] if least < start else []
