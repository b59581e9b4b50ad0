"""The chat template that a trainer saved with an adapter, read without transformers."""

from pathlib import Path

from ayaserver import textfiles
from ayaserver.checkpoint.files import read_json, read_start
from ayaserver.errors import StartupError

TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
TOKENIZER_FILES = (
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    *TEMPLATE_FILES,
)
NAMED_TEMPLATES = "additional_chat_templates/"  # such as `tool_use` and `rag`


def read_chat_template(folder: Path) -> str | dict[str, str] | None:
    """One source, or several by name. As in transformers, Jinja files go before JSON."""
    default, *others = (folder / name for name in TEMPLATE_FILES)
    paths = {path.stem: path for path in sorted(folder.glob(f"{NAMED_TEMPLATES}*.jinja"))}
    if default.exists() or default.is_symlink():
        paths["default"] = default
    if named := {name: _source(path) for name, path in paths.items()}:
        return named["default"] if list(named) == ["default"] else named
    return next(filter(None, (templates_in(path) for path in others if path.exists())), None)


def _source(path: Path) -> str:
    return textfiles.decode(read_start(path), path).replace("\r\n", "\n")


def templates_in(path: Path) -> str | dict[str, str] | None:
    found = read_json(path).get("chat_template")
    if found is None or isinstance(found, str):
        return found
    if isinstance(found, list) and all(isinstance(each, dict) for each in found):
        found = {str(each.get("name")): each.get("template") for each in found}
    if isinstance(found, dict) and all(isinstance(source, str) for source in found.values()):
        return found
    raise StartupError(
        f"{path}: chat_template must be a template, or a list of named ones. Correct it."
    )
