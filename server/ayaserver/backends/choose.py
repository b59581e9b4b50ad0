"""Which backend serves, and why. Neither is imported until it is chosen."""

from importlib.util import find_spec
from typing import Literal

from ayaserver.contract import Backend
from ayaserver.errors import StartupError
from ayaserver.logs import event
from ayaserver.placement.checkpoint import Checkpoint
from ayaserver.placement.planner import why_vllm
from ayaserver.settings import Settings, refuse_vllm_args

INSTALL_VLLM = (
    "Use the ayaserver image, which has it, or run: pip install 'ayaserver[vllm]'. "
    "PyPI's vLLM is built for NVIDIA cards; on AMD, start from vLLM's ROCm image."
)


def create_backend(settings: Settings, checkpoint: Checkpoint) -> Backend:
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
    settings: Settings, checkpoint: Checkpoint
) -> tuple[Literal["torch", "vllm"], str]:
    """Return the backend's name and the reason, or refuse what that backend cannot serve."""
    if reason := why_vllm(settings, checkpoint):
        return "vllm", reason
    refuse_vllm_args(settings)  # more often a slip than a wish for vLLM, so they never decide
    if settings.backend == "torch":
        return "torch", "--backend torch asks for it"
    return "torch", "it covers this model and these settings"
