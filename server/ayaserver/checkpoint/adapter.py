"""Finds the LoRA adapters to serve: those of --lora_modules, and one beside the weights."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ayaserver.checkpoint.chat_template import read_chat_template
from ayaserver.checkpoint.peft import ADAPTER_FILES, read_adapter
from ayaserver.checkpoint.shards import ADAPTER_CONFIG
from ayaserver.errors import StartupError
from ayaserver.models.adapters import OWN_ADAPTER, Adapter
from ayaserver.models.architecture import Architecture
from ayaserver.settings import Settings


def find_adapters(
    settings: Settings, folder: Path, model: Architecture | None, need_weights: bool
) -> tuple[Adapter, ...]:
    """`folder` is the model's. transformers applies an adapter that lies there, so we do too."""
    adapters = tuple(
        replace(
            read_adapter(name, place, model, need_weights), chat_template=read_chat_template(place)
        )
        for name, place in _named(settings, need_weights)
    )
    if settings.model_id:
        from ayaserver.checkpoint import hub

        hub.fetch_own_adapter(settings.model_id, folder, weights=need_weights)
    if not (files := [name for name in ADAPTER_FILES if (folder / name).exists()]):
        return adapters
    try:
        return *adapters, read_adapter(OWN_ADAPTER, folder, model, need_weights)
    except StartupError as error:
        raise StartupError(
            f"{error} An adapter beside the weights is applied. If they already include it, or to "
            f"serve them without it, give --model_dir a folder without {' and '.join(files)}."
        ) from None


def _named(settings: Settings, need_weights: bool) -> Iterator[tuple[str, Path]]:
    for name, path in settings.lora_modules:
        folder = Path(path).absolute()
        model_id, _, revision = path.partition("@")
        is_hub_name = model_id.count("/") == 1 and path[0] not in "./"
        if folder.is_dir():
            yield name, folder
        elif is_hub_name and not Path(model_id).parent.exists():
            from ayaserver.checkpoint import hub

            yield name, hub.fetch_adapter(model_id, revision or None, weights=need_weights)
        else:
            raise StartupError(
                f"The folder {folder} of the adapter {name!r} "
                f"{'is a file' if folder.exists() else 'does not exist'}. Give --lora_modules the "
                f"folder that holds {ADAPTER_CONFIG}, or a name on the Hub, as OWNER/NAME or "
                "OWNER/NAME@REVISION."
            )
