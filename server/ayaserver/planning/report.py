"""A plan in words: logging it, and refusing one that does not fit."""

import shlex

from ayaserver.errors import StartupError
from ayaserver.logs import event, log
from ayaserver.planning.plan import DeviceBudget, Plan, Remedy
from ayaserver.units import GIB, readable


def require_fit(plan: Plan) -> None:
    if not plan.fits:
        raise StartupError(explain_misfit(plan))


def explain_misfit(plan: Plan) -> str:
    lines = [f"The model does not fit: it needs {readable(plan.missing_bytes)} more."]
    lines += [_shortage(device) for device in plan.devices if device.spare_bytes < 0]
    if plan.remedies:
        title = "With each of these, what is counted" if plan.partial else "Each of these"
        lines += [f"{title} would fit:", *map(_remedy, plan.remedies)]
    else:
        where = " on vLLM" if plan.backend == "vllm" else ""
        lines.append(f"No flag makes it fit{where}: it needs more memory, or more cards.")
    if plan.four_bit_kv_tokens:
        # Some versions of vLLM fail on GPTQ on AMD's cards.
        kinds = "AWQ or W4A16" if plan.backend == "vllm" else "GPTQ, AWQ or W4A16"
        lines.append(
            f"A 4-bit checkpoint of it ({kinds}) would fit, with "
            f"{plan.four_bit_kv_tokens:,} tokens of KV cache."
        )
    if plan.gpus_needed:
        lines.append(f"With {plan.gpus_needed} such GPUs it fits as it is.")
    if all(device.name == "cpu" for device in plan.devices):
        lines.append("If you expected a GPU here, run `ayaserver doctor`.")
    return "\n".join(lines)


def _shortage(device: DeviceBudget) -> str:
    return (
        f"{device.name} ({device.label}) needs {readable(device.planned_bytes)}, of which weights "
        f"{readable(device.weights_bytes)} and KV cache {readable(device.kv_cache_bytes)}, "
        f"and may use {readable(device.budget_bytes)} of its {readable(device.total_bytes)}."
        + (" Other processes hold the rest." if device.crowded else "")
    )


def _remedy(remedy: Remedy) -> str:
    cache = f"{remedy.kv_cache_tokens:,} tokens of KV cache; " if remedy.kv_cache_tokens else ""
    return f"  {shlex.join(remedy.flags)}  ({cache}{remedy.cost})"


def log_plan(plan: Plan) -> None:
    for note in plan.notes:
        log.info(note)
    for warning in plan.warnings:
        log.warning(warning)
    event(
        "plan",
        fits=plan.verdict,
        dtype=plan.dtype,
        quantization=plan.quantization,
        weights_bytes=plan.weights_bytes or None,
        kv_cache_dtype=plan.kv_cache_dtype,
        kv_cache_tokens=plan.kv_cache_tokens,
        max_model_len=plan.max_model_len,
        max_num_seqs=plan.max_num_seqs,
        max_num_batched_tokens=plan.max_num_batched_tokens,
    )
    for device in plan.devices:
        parts = ("weights", "kv_cache", "activations", "graphs", "runtime", "planned", "budget")
        sizes = {f"{part}_gib": round(getattr(device, f"{part}_bytes") / GIB, 2) for part in parts}
        event(f"plan for {device.name}", device=device.label, layers=device.layers, **sizes)
