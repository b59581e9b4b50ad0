"""Flags that are not ours: either a slip, or one of vLLM's engine arguments."""

from collections.abc import Collection
from difflib import get_close_matches

from ayaserver.errors import StartupError
from ayaserver.settings import other_servers
from ayaserver.settings.command_line import FLAG, name_of
from ayaserver.settings.fields import Settings, flags_of

# Names this alike are typos. None of vLLM's flags comes as close to one of ours.
_TYPO = 0.9


def check_unknown(command: str, settings: Settings) -> None:
    """Refuse now what cannot be meant for vLLM. The chosen backend judges the rest."""
    names, unknown = flags_of(command), _flags(settings)
    typos = [each for each in unknown if get_close_matches(name_of(each), names, cutoff=_TYPO)]
    if wrong := unknown if command in ("doctor", "quantize", "compare") else typos:
        raise StartupError(f"{_describe_unknown(wrong, names)} See `ayaserver {command} --help`.")
    if settings.backend == "torch" or settings.url:
        refuse_vllm_args(settings)


def refuse_vllm_args(settings: Settings) -> None:
    """Raise `StartupError` if there are flags that only the vLLM backend could take."""
    if unknown := _only_vllms(settings):
        raise StartupError(
            f"{_describe_unknown(unknown, flags_of('serve'))} See `ayaserver --help`. "
            "vLLM's engine arguments need --backend vllm."
        )


def _flags(settings: Settings) -> list[str]:
    """Without their values, which may be secret."""
    return [match[1] for match in map(FLAG.fullmatch, settings.vllm_args) if match]


def _only_vllms(settings: Settings) -> list[str]:
    """vLLM's --lora-modules comes with flags that make room for them, which we do unasked."""
    implied = other_servers.LORA_ROOM if settings.lora_modules else ()
    return [flag for flag in _flags(settings) if name_of(flag) not in implied]


def _describe_unknown(flags: list[str], names: Collection[str]) -> str:
    def describe(flag: str) -> str:
        if name_of(flag) in other_servers.LORA_ROOM and "lora_modules" in names:
            return f"{flag} needs --lora_modules NAME=PATH: adapters load at the start."
        close = get_close_matches(name_of(flag), names, n=1, cutoff=0.7)
        return f"Unknown flag {flag}." + (f" Did you mean --{close[0]}?" if close else "")

    return " ".join(map(describe, flags))
