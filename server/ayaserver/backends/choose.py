"""Which backend serves, and why."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Literal

from ayaserver.backends.torch import TorchBackend
from ayaserver.backends.vllm import VllmBackend, rules
from ayaserver.checkpoint.checkpoint import USE_VLLM, Checkpoint
from ayaserver.contract import Backend
from ayaserver.errors import StartupError
from ayaserver.formats.kv import KV_CODES
from ayaserver.hardware.cards import Gpu, Hardware
from ayaserver.logs import event, log
from ayaserver.planning.plan import Plan
from ayaserver.planning.remedies import plan_with_remedies
from ayaserver.settings import Settings, refuse_vllm_args, tuning_notice, vllm_only_flags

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
        return VllmBackend(settings, checkpoint)
    if notice := tuning_notice(settings):
        log.info(notice)
    return TorchBackend(settings, checkpoint)


def choose_backend(
    settings: Settings, checkpoint: Checkpoint
) -> tuple[Literal["torch", "vllm"], str]:
    """Return the backend's name and the reason, or refuse what that backend cannot serve."""
    if reason := why_vllm(settings, checkpoint):
        return "vllm", reason
    refuse_vllm_args(settings)  # more often a slip than a wish for vLLM, so they do not decide
    if settings.backend == "torch":
        return "torch", "--backend torch asks for it"
    return "torch", "it covers this model and these settings"


def plan_for_backend(settings: Settings, checkpoint: Checkpoint, hardware: Hardware) -> Plan:
    """The plan, and any remedies, each for the backend that would serve with its flags."""

    def backend_for(flags: Settings) -> str:
        if not why_vllm(flags, checkpoint):
            return "torch"
        refuse_unsupported(flags, checkpoint, hardware.gpus)
        return "vllm"

    return plan_with_remedies(settings, checkpoint, hardware, backend_for)


def refuse_unsupported(settings: Settings, checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> None:
    """Raise for what the installed vLLM cannot do, with the ways out on either backend."""
    if not (problem := rules.problem(settings, checkpoint, gpus)):
        return
    ways = list(rules.ways_out(settings, checkpoint, gpus))
    if checkpoint.unsupported:
        problem += f" The torch backend cannot serve it either. {checkpoint.unsupported}"
    else:
        flags = " and ".join(_flags_for_vllm(settings))
        ways.insert(0, "use --backend torch" + (f" without {flags}" if flags else ""))
    raise StartupError(f"{problem} You can {'; or '.join(ways)}." if ways else problem)


def why_vllm(settings: Settings, checkpoint: Checkpoint) -> str | None:
    """Why the vLLM backend serves this, or None if the torch backend does."""
    if settings.backend == "vllm":
        return "--backend vllm asks for it"
    lacks = "; ".join(_torch_lacks(settings, checkpoint))
    if lacks and settings.backend == "torch":
        way_out = checkpoint.beyond_torch if checkpoint.unsupported else USE_VLLM
        raise StartupError(f"--backend torch cannot serve this: {lacks}. {way_out}")
    return lacks or None


def _torch_lacks(settings: Settings, checkpoint: Checkpoint) -> list[str]:
    """Why only the vLLM backend can serve this. Empty if the torch backend can."""
    reasons = [f"only vLLM has {flag}" for flag in _flags_for_vllm(settings)]
    if checkpoint.unsupported:
        reasons.append(checkpoint.unsupported.rstrip("."))
    return reasons


def _flags_for_vllm(settings: Settings) -> list[str]:
    vllm_only = {
        "tensor_parallel_size": settings.tensor_parallel_size > 1,
        "pipeline_parallel_size": settings.pipeline_parallel_size > 1,
        "kv_cache_dtype": settings.kv_cache_dtype not in ("auto", *KV_CODES),
    }
    ours = [f"--{name} {getattr(settings, name)}" for name, asked in vllm_only.items() if asked]
    return [*ours, *vllm_only_flags(settings)]
