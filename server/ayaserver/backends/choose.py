"""Which backend serves, and why."""

from collections.abc import Container
from dataclasses import replace
from importlib.util import find_spec
from typing import Literal

from ayaserver.backends.torch import TorchBackend
from ayaserver.backends.vllm import VllmBackend, rules
from ayaserver.checkpoint.checkpoint import USE_VLLM, Checkpoint
from ayaserver.contract import Backend
from ayaserver.errors import StartupError
from ayaserver.formats.kv import KV_CODES
from ayaserver.hardware.cards import Hardware
from ayaserver.logs import event, log
from ayaserver.planning.plan import Plan
from ayaserver.planning.remedies import cache_at_four_bits, plan_with_remedies
from ayaserver.settings import (
    Settings,
    engine_flags,
    refuse_vllm_args,
    tuning_notice,
    vllm_only_flags,
)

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
    if why_vllm(settings, checkpoint):
        refuse_unsupported(settings, checkpoint, hardware)
    return _plan(settings, checkpoint, hardware)


def refuse_unsupported(settings: Settings, checkpoint: Checkpoint, hardware: Hardware) -> None:
    """Raise for what the installed vLLM cannot do, with the ways out that also fit."""
    if not (problem := rules.problem(settings, checkpoint, hardware.gpus)):
        return
    ways = list(rules.ways_out(settings, checkpoint, hardware.gpus))
    if checkpoint.unsupported:
        problem += f" The torch backend cannot serve it either. {checkpoint.unsupported}"
    else:
        ways.insert(0, _to_torch(settings))
    offers = [each for way in ways if (each := _with_room(*way, settings, checkpoint, hardware))]
    saved = rules.four_bit_formats(settings, checkpoint, hardware.gpus)
    if saved and (
        checkpoint.unsupported or cache_at_four_bits(settings, checkpoint, hardware, "vllm")
    ):
        names = " or ".join(name.upper() for name in saved)
        offers.append(f"serve a checkpoint saved as {names}, without --quantization")
    if ways and not offers:
        problem += " The model also needs more memory than these cards have."
    raise StartupError(f"{problem} You can {'; or '.join(offers)}." if offers else problem)


def _to_torch(settings: Settings) -> tuple[str, rules.Changes]:
    ours = _settings_for_vllm(settings)
    flags = " and ".join([*_as_flags(ours), *engine_flags(settings)])
    changes = {name: getattr(Settings(), name) for name in (*ours, "vllm_args")}
    return "use --backend torch" + f" without {flags}" * bool(flags), changes | {"backend": "torch"}


def _with_room(
    way: str, changes: rules.Changes, settings: Settings, checkpoint: Checkpoint, hardware: Hardware
) -> str | None:
    """With the flags that it needs to fit, or None if there are none."""
    try:
        plan = _plan(replace(settings, **changes), checkpoint, hardware, fixed=changes)
    except StartupError:  # a second fault, which has its own message
        return way
    if plan.fits:
        return way
    return f"{way}, and pass {' '.join(plan.remedies[0].flags)}" if plan.remedies else None


def _plan(
    settings: Settings, checkpoint: Checkpoint, hardware: Hardware, fixed: Container[str] = ()
) -> Plan:
    def backend_for(flags: Settings) -> str:
        if not why_vllm(flags, checkpoint):
            return "torch"
        if problem := rules.problem(flags, checkpoint, hardware.gpus):
            raise StartupError(problem)
        return "vllm"

    return plan_with_remedies(settings, checkpoint, hardware, backend_for, fixed)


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
    flags = *_as_flags(_settings_for_vllm(settings)), *vllm_only_flags(settings)
    reasons = [f"only vLLM has {flag}" for flag in flags]
    if checkpoint.unsupported:
        reasons.append(checkpoint.unsupported.rstrip("."))
    return reasons


def _settings_for_vllm(settings: Settings) -> rules.Changes:
    vllm_only = {
        "tensor_parallel_size": settings.tensor_parallel_size > 1,
        "pipeline_parallel_size": settings.pipeline_parallel_size > 1,
        "kv_cache_dtype": settings.kv_cache_dtype not in ("auto", *KV_CODES),
    }
    return {name: getattr(settings, name) for name, asked in vllm_only.items() if asked}


def _as_flags(values: rules.Changes) -> list[str]:
    return [f"--{name} {value}" for name, value in values.items()]
