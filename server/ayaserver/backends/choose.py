"""Which backend serves, and why. Neither is imported until it is chosen."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from ayaserver.contract import Backend
from ayaserver.errors import StartupError
from ayaserver.logs import event
from ayaserver.settings import Settings

if TYPE_CHECKING:
    from ayaserver.placement.checkpoint import Checkpoint

INSTALL_VLLM = (
    "Use the ayaserver image, which has it, or run: pip install 'ayaserver[vllm]'. "
    "PyPI's vLLM is built for NVIDIA cards; on AMD, start from vLLM's ROCm image."
)


def create_backend(settings: Settings, checkpoint: "Checkpoint") -> Backend:
    name, reason = choose_backend(settings, checkpoint)
    if name == "vllm" and find_spec("vllm") is None:
        raise StartupError(f"vLLM is needed ({reason}), but it is not installed. {INSTALL_VLLM}")
    event(f"using the {name} backend: {reason}", backend=name)
    if name == "vllm":
        from ayaserver.backends.vllm import VllmBackend

        return VllmBackend(settings, checkpoint)
    from ayaserver.backends.torch import TorchBackend

    return TorchBackend(settings, checkpoint)


def choose_backend(
    settings: Settings, checkpoint: "Checkpoint"
) -> tuple[Literal["torch", "vllm"], str]:
    """Return the backend's name and the reason, or refuse what that backend cannot serve."""
    if settings.backend == "vllm":
        return "vllm", "--backend vllm asks for it"
    lacks = "; ".join(_what_torch_lacks(settings, checkpoint))
    if lacks and settings.backend == "auto":
        return "vllm", lacks
    if lacks:
        raise StartupError(f"--backend torch cannot serve this: {lacks}. Use --backend vllm.")
    if settings.vllm_args:
        # An unknown flag is more often a slip than a wish for vLLM, so it never decides.
        flags = [word.partition("=")[0] for word in settings.vllm_args if word.startswith("-")]
        raise StartupError(
            f"Unknown arguments: {' '.join(flags or settings.vllm_args)}. Check the spelling "
            "against --help. vLLM's engine arguments need --backend vllm."
        )
    if settings.backend == "torch":
        return "torch", "--backend torch asks for it"
    return "torch", "it covers this model and these settings"


def _what_torch_lacks(settings: Settings, checkpoint: "Checkpoint") -> list[str]:
    vllm_only = {
        "tensor_parallel_size": settings.tensor_parallel_size > 1,
        "pipeline_parallel_size": settings.pipeline_parallel_size > 1,
        "quantization": settings.quantization not in ("none", "int8", "nf4"),
        "kv_cache_dtype": settings.kv_cache_dtype != "auto",
    }
    reasons = [
        f"only vLLM has --{name} {getattr(settings, name)}"
        for name, asked in vllm_only.items()
        if asked
    ]
    if checkpoint.unsupported:
        reasons.append(checkpoint.unsupported.rstrip("."))
    return reasons
