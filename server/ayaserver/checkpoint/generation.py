"""Sampling defaults: those of `generation_config.json`, and the flags that replace them."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ayaserver.checkpoint.files import read_json
from ayaserver.errors import StartupError
from ayaserver.settings import Settings

_FILE = "generation_config.json"
_Fraction = Annotated[float, Meta(ge=0, le=1)]


class _Stated(Struct, frozen=True, kw_only=True):
    """The keys that vLLM takes from the file. Like it, we do not read `do_sample`."""

    temperature: Annotated[float, Meta(ge=0, le=100)] = 1.0
    top_p: _Fraction = 1.0
    top_k: Annotated[int, Meta(ge=-1)] = 0
    min_p: _Fraction = 0.0
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] = 1.0
    max_new_tokens: Annotated[int, Meta(ge=1)] | None = None


class GenerationDefaults(_Stated, frozen=True, kw_only=True):
    # The operator's `max_new_tokens` also limits a request that asks for more; not the model's.
    is_capped: bool = False


def read_generation_defaults(settings: Settings, model_folder: Path) -> GenerationDefaults:
    source, override = settings.generation_config, dict(settings.override_generation_config)
    if unknown := [name for name in override if name not in _Stated.__struct_fields__]:
        raise StartupError(
            f"--override_generation_config cannot set {unknown[0]!r}. Remove it, and let requests "
            f"send it. The flag takes {', '.join(_Stated.__struct_fields__)}."
        )
    _check(override, "--override_generation_config", "Correct it.")
    saved: dict[str, Any] = {}
    if path := _file(source, model_folder):
        saved = {name: value for name, value in read_json(path).items() if name not in override}
        _check(saved, path, "Correct it, or replace it with --override_generation_config.")
    capped = source != "auto" or "max_new_tokens" in override
    return msgspec.convert(_set(saved | override) | {"is_capped": capped}, GenerationDefaults)


def _file(source: str, model_folder: Path) -> Path | None:
    if source == "vllm":
        return None
    if source == "auto":
        return path if (path := model_folder / _FILE).exists() else None
    if not (path := Path(source).expanduser() / _FILE).exists():
        raise StartupError(
            f"--generation_config {source!r} is no folder with a {_FILE}. Give such a folder, "
            "auto for the model's own file, or vllm for none."
        )
    return path


def _check(values: dict[str, Any], source: object, advice: str) -> None:
    try:
        msgspec.convert(_set(values), _Stated)
    except msgspec.ValidationError as error:
        raise StartupError(f"{source} has a bad value: {error}. {advice}") from None


def _set(values: dict[str, Any]) -> dict[str, Any]:
    """Without nulls, and with 20.0 as good as 20."""
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in values.items()
        if value is not None
    }
