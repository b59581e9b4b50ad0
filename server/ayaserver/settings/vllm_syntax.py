"""vLLM's shorthands, spelt out as plain flags: `--config FILE`, and `--flag.key VALUE` for JSON."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ayaserver import textfiles
from ayaserver.errors import StartupError
from ayaserver.settings.fields import FLAGS
from ayaserver.settings.sources import NAMES
from ayaserver.settings.spelling import FLAG, name_of
from ayaserver.settings.values import json_object, path

_KEY = re.compile(r"[A-Za-z][\w.+-]*")
_OBJECTS = {name for name, flag in FLAGS.items() if flag.read is json_object}


def expand(words: list[str]) -> list[str]:
    """A file's flags come first, so that those on the command line override them."""
    files, words = _take(words, lambda flag: name_of(flag) == "config")
    words = [*(word for _, file in files for word in _read_config(file)), *words]
    dotted, words = _take(words, lambda flag: "." in flag and _head(flag) in _OBJECTS)
    objects: dict[str, Any] = {}
    for flag, text in dotted:
        _set(objects, flag, text)
    return [*words, *(f"--{name}={json.dumps(value)}" for name, value in objects.items())]


def _head(flag: str) -> str:
    return name_of(flag.partition(".")[0])


def _take(
    words: list[str], is_wanted: Callable[[str], bool]
) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the wanted flags, each with its one value, and all other words."""
    taken, others, rest = [], [], iter(words)
    for word in rest:
        if not ((match := FLAG.fullmatch(word)) and is_wanted(match[1])):
            others.append(word)
            continue
        value = next(rest, "") if match[2] is None else match[2]
        if not value or value.startswith("--"):
            raise StartupError(f"{match[1]} needs a value.")
        taken.append((match[1], value))
    return taken, others


def _set(objects: dict[str, Any], flag: str, text: str) -> None:
    value: object = text.split(",") if flag.endswith("+") else text
    if not flag.endswith("+"):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
    *parents, key = _head(flag), *flag.removesuffix("+").split(".")[1:]
    for parent in parents:
        objects = objects.setdefault(parent, {})
        if not isinstance(objects, dict):
            raise StartupError(f"{flag} sets a key of {parent}, which is not an object.")
    objects[key] = value


def _read_config(file: str) -> Iterator[str]:
    try:
        config = yaml.safe_load(textfiles.read_text(Path(path(file))))
    except OSError as error:
        raise StartupError(f"Cannot read --config {file}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The error's own text quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise StartupError(f"--config {file} is not valid YAML{where}.") from None
    if not isinstance(config, dict) or not all(_KEY.fullmatch(str(key)) for key in config):
        raise StartupError(f"--config {file} must hold flags and values, such as `port: 8000`.")
    for key, value in config.items():
        if isinstance(value, bool) and name_of(str(key)) not in NAMES:
            yield f"--{key}" if value else f"--no-{key}"
        elif isinstance(value, list):
            yield from [f"--{key}", *map(_text, value)] if value else []
        elif value is not None:
            yield f"--{key}={_text(value)}"


def _text(value: object) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict) else str(value)
