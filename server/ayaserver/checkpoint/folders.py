"""The folders that hold a model and its tokenizer: given as they are, or filled from the Hub."""

import os
from pathlib import Path

from ayaserver.checkpoint.files import check_plain_json, read_json
from ayaserver.checkpoint.peft import refuse_lone_adapter
from ayaserver.checkpoint.quantization import OPTION_FILES, options_in_config
from ayaserver.errors import StartupError
from ayaserver.settings import Settings


def config_folder(settings: Settings) -> Path:
    if not settings.model_id:
        return _local_folder(settings.model_dir)
    from ayaserver.checkpoint import hub

    folder = hub.fetch_config(settings.model_id, settings.model_revision)
    if not options_in_config(read_json(folder / "config.json")):
        hub.fetch_if_present(settings.model_id, folder, OPTION_FILES)
    return folder


def _local_folder(model_dir: str) -> Path:
    folder = Path(os.path.expanduser(model_dir)).absolute()
    if not folder.is_dir():
        raise StartupError(
            f"The model folder {folder} {'is a file' if folder.exists() else 'does not exist'}. "
            "Give --model_dir the folder that holds config.json, or --model_id a name on the Hub."
        )
    names = [path.name for path in folder.iterdir()]
    refuse_lone_adapter(folder, names)
    if "config.json" not in names:
        nested = [*folder.glob("*/config.json"), *folder.glob("snapshots/*/config.json")]
        advice = f"Did you mean --model_dir {nested[0].parent}?" if nested else ""
        raise StartupError(
            f"{folder} has no config.json. {advice or 'Check --model_dir and the storage URI.'}"
        )
    return folder


def download(settings: Settings, folder: Path) -> Path:
    """Complete a model from the Hub, and return its tokenizer's folder."""
    if not (model_id := settings.model_id):
        return folder
    from ayaserver.checkpoint import hub

    code, weights = settings.trust_remote_code, settings.load_format != "dummy"
    tokenizer_folder = folder
    if settings.tokenizer_revision:
        tokenizer_folder = hub.fetch_config(model_id, settings.tokenizer_revision)
        hub.fetch_files(model_id, tokenizer_folder, weights=False, tokenizer=True, code=code)
    together = tokenizer_folder == folder
    hub.fetch_files(model_id, folder, weights=weights, tokenizer=together, code=code)
    return tokenizer_folder


def check_small_files(folder: Path, tokenizer_folder: Path) -> None:
    tokenizer = tokenizer_folder / "tokenizer.json"
    if not (tokenizer.exists() or tokenizer.is_symlink()):
        raise StartupError(
            f"{tokenizer_folder} has no tokenizer: tokenizer.json is missing. Copy it and "
            "tokenizer_config.json from the original model; AutoTokenizer's save_pretrained "
            "writes both."
        )
    for path in (
        *(folder / name for name in ("config.json", "generation_config.json")),
        *(tokenizer.with_stem(stem) for stem in ("tokenizer_config", "special_tokens_map")),
        *(tokenizer.with_stem(stem) for stem in ("tokenizer", "added_tokens", "chat_template")),
    ):
        if path.exists() or path.is_symlink():
            check_plain_json(path)
