"""What vLLM cannot do with these settings on these cards, and what suits each card.

Nothing here imports vLLM, so that a refusal is quick and `plan` can give it too.
"""

from collections.abc import Sequence

from ayaserver import formats
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.errors import StartupError
from ayaserver.formats.saved import needs_fp8
from ayaserver.hardware.cards import Gpu, identify
from ayaserver.settings import Settings


def refuse_unsupported(settings: Settings, checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> None:
    _refuse_quantization(settings, checkpoint)
    _refuse_fp8(settings, checkpoint, gpus)
    if settings.speculation.isdecimal() and not gpus:
        raise StartupError(
            "On a CPU, vLLM 0.24 fails as it starts its lookup. Leave --speculation out, or use "
            "--backend torch."
        )


def card_environment(gpus: Sequence[Gpu], has_aiter: bool) -> dict[str, str]:
    """Defaults for the variables of vLLM and torch. The operator's own values win."""
    amd = [gpu for gpu in gpus if gpu.target.startswith("gfx")]
    if not amd:
        return {}
    recent = all(gpu.target.startswith("gfx9") and gpu.has_fp8 for gpu in amd)
    whole = not any(spec and spec.is_partition for spec in map(identify, amd))
    # AITER's kernels exist for MI300 and later, and are tuned for whole cards.
    variables = {"VLLM_ROCM_USE_AITER": str(int(recent and whole and has_aiter))}
    if (recent and not whole) or any(gpu.target == "gfx908" for gpu in amd):
        # hipBLASLt has been very slow on partitions, and is not tuned for the MI100.
        variables["TORCH_BLAS_PREFER_HIPBLASLT"] = "0"
    return variables


def _refuse_quantization(settings: Settings, checkpoint: Checkpoint) -> None:
    saved = checkpoint.quantization
    asked = saved if checkpoint.is_quantized else settings.quantization
    format = formats.find(asked)
    if not checkpoint.is_quantized and format.made_by == ("torch",):
        raise StartupError(
            f"vLLM cannot quantize to {asked} while loading. Use --backend torch, or "
            "--quantization nf4, or serve a checkpoint written by "
            f"`ayaserver quantize --quantization {asked}`."
        )
    if formats.find(saved).is_bitsandbytes and settings.tensor_parallel_size > 1:
        raise StartupError(
            f"vLLM cannot split a checkpoint saved as {saved} with --tensor_parallel_size. Use "
            "--pipeline_parallel_size, or the unquantized checkpoint with --quantization nf4."
        )
    if format.is_bitsandbytes and settings.load_format == "dummy":
        raise StartupError(
            f"vLLM needs real weights for {asked}, so --load_format dummy cannot work. "
            "Use --backend torch."
        )


def _refuse_fp8(settings: Settings, checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> None:
    # vLLM's own test passes on gfx90a, and its kernels then fail.
    amd = [gpu for gpu in gpus if gpu.target.startswith("gfx")]
    card = next((gpu for gpu in amd if not gpu.has_fp8), None)
    if card is None:
        return
    lacks = (
        f"needs FP8, which {card.name} ({card.target}) lacks, to run on vLLM: it came with gfx942 "
        "(MI300)."
    )
    on_torch = checkpoint.unsupported or "The torch backend runs FP8 weights on any card."
    instead = f"{on_torch} With vLLM, use nf4, or an AWQ or GPTQ checkpoint."
    if formats.find(settings.quantization).needs_fp8:
        raise StartupError(f"--quantization {settings.quantization} {lacks} {instead}")
    if needs_fp8(checkpoint.config):
        raise StartupError(f"This checkpoint {lacks} {instead}")
    if settings.has_fp8_cache:
        raise StartupError(f"--kv_cache_dtype {settings.kv_cache_dtype} {lacks} Leave it out.")
