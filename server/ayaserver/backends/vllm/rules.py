"""What the installed vLLM cannot do with these settings on these cards, and what it can instead.

Nothing here imports vLLM, so that a refusal is quick and `plan` can give it too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ayaserver import formats
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.formats.saved import needs_fp8
from ayaserver.hardware.cards import Gpu
from ayaserver.models.config import section
from ayaserver.settings import Settings

Changes = dict[str, Any]  # of settings, by their names


@dataclass(frozen=True)
class Release:
    """The defaults are those of the image's vLLM, for a `plan` on a machine that has none."""

    name: str = "vLLM"
    has_bitsandbytes: bool = False
    has_gptq_on_rocm: bool = True


@cache
def installed() -> Release:
    if not (spec := find_spec("vllm")) or not spec.origin:
        return Release()
    major, minor = map(int, metadata.version("vllm").split(".")[:2])
    methods = Path(spec.origin).parent / "model_executor/layers/quantization"
    return Release(
        name=f"vLLM {major}.{minor}",
        has_bitsandbytes=(methods / "bitsandbytes.py").exists(),
        has_gptq_on_rocm=(major, minor) >= (0, 32),  # earlier, loading fails: vllm#47159
    )


def problem(settings: Settings, checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> str | None:
    return next(_problems(settings, checkpoint, gpus), None)


def ways_out(
    settings: Settings, checkpoint: Checkpoint, gpus: Sequence[Gpu]
) -> Iterator[tuple[str, Changes]]:
    """Changes of flags after which vLLM has no problem. Each is proved by asking again."""

    def works(changes: Changes) -> bool:
        return problem(replace(settings, **changes), checkpoint, gpus) is None

    for flag in ("kv_cache_dtype", "speculation", "load_format"):
        if works(changes := {flag: getattr(Settings(), flag)}):
            yield f"leave out --{flag}", changes
            return
    stages = settings.tensor_parallel_size * settings.pipeline_parallel_size
    if works(changes := {"tensor_parallel_size": 1, "pipeline_parallel_size": stages}):
        yield f"use --pipeline_parallel_size {stages} without --tensor_parallel_size", changes
    if gpus and not checkpoint.is_quantized:
        for name, format in formats.FORMATS.items():
            made = "vllm" in format.made_by and format is not formats.DENSE
            suits = not (format.needs_16_bits and settings.dtype == "float32")
            if made and suits and works(changes := {"quantization": name}):
                yield f"use --quantization {name}", changes


def four_bit_formats(settings: Settings, checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> list[str]:
    """Those in which vLLM would have no problem with another checkpoint of this model."""
    as_saved = replace(settings, quantization="none")
    config: dict[str, object] = {**checkpoint.config, "quantization_config": {}}
    others = (replace(checkpoint, quantization=name, config=config) for name in ("awq", "gptq"))
    return [each.quantization for each in others if gpus and not problem(as_saved, each, gpus)]


def _problems(settings: Settings, checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> Iterator[str]:
    vllm, saved = installed(), checkpoint.quantization
    asked = saved if checkpoint.is_quantized else settings.quantization
    format = formats.find(asked)
    amd = [gpu for gpu in gpus if gpu.target.startswith("gfx")]
    if format.is_bitsandbytes and not vllm.has_bitsandbytes:
        yield f"{vllm.name} has none of bitsandbytes' formats, such as {asked}."
    if not checkpoint.is_quantized and format.made_by == ("torch",):
        yield f"vLLM cannot quantize to {asked} while loading."
    if formats.find(saved).is_bitsandbytes and settings.tensor_parallel_size > 1:
        yield f"vLLM cannot split a checkpoint saved as {saved} with --tensor_parallel_size."
    if format.is_bitsandbytes and settings.load_format == "dummy":
        yield f"vLLM needs real weights for {asked}, so --load_format dummy cannot work."
    if saved == "gptq" and amd and not vllm.has_gptq_on_rocm:
        yield f"{vllm.name} cannot run GPTQ on AMD cards, though 0.32 can."
    # vLLM's own test passes on gfx90a, and its kernels then fail.
    if card := next((gpu for gpu in amd if not gpu.has_fp8), None):
        lacks = (
            f"needs FP8, which {card.name} ({card.target}) lacks, to run on vLLM: it came with "
            "gfx942 (MI300)."
        )
        if formats.find(settings.quantization).needs_fp8:
            yield f"--quantization {settings.quantization} {lacks}"
        if needs_fp8(checkpoint.config):
            yield f"This checkpoint {lacks}"
        if settings.has_fp8_cache:
            yield f"--kv_cache_dtype {settings.kv_cache_dtype} {lacks}"
    if (settings.max_model_len or 0) > checkpoint.max_positions and _has_fixed_rope(checkpoint):
        yield "vLLM cannot take this model's scaled RoPE past its context. Lower --max_model_len."
    if settings.speculation.isdecimal() and not gpus:
        yield "On a CPU, vLLM fails as it starts its lookup."


def _has_fixed_rope(checkpoint: Checkpoint) -> bool:
    """For these kinds, a longer context in the config changes the rotations, or adds none."""
    config = checkpoint.config | section(checkpoint.config, "text_config")
    rope = section(config, "rope_scaling") | section(config, "rope_parameters")
    return rope.get("rope_type", rope.get("type")) in ("dynamic", "longrope", "yarn")
