"""vLLM's shorthands, spelt out as plain flags: a late MODEL, `--config`, and `--flag.key`."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ayaserver import textfiles
from ayaserver.errors import StartupError
from ayaserver.settings.engine_args import LORA_ROOM, TUNING, USUAL
from ayaserver.settings.fields import FLAGS
from ayaserver.settings.other_servers import FOREIGN_FLAGS
from ayaserver.settings.sources import NAMES, NEGATIONS
from ayaserver.settings.spelling import FLAG, name_of
from ayaserver.settings.values import OF_SEVERAL, boolean, json_object, path

_KEY = re.compile(r"[A-Za-z][\w.+-]*")
_OBJECTS = {name for name, flag in FLAGS.items() if flag.read is json_object}
# Of the flags that are not ours. Any other is left to vLLM's parser, with all that follows it.
_TAKE_ONE_PATH = {"config", "download_dir", "log_config_file"}
_TAKE_NO_PATH = {*TUNING, *LORA_ROOM, *USUAL, *FOREIGN_FLAGS}


def name_late_model(words: list[str]) -> list[str]:
    """Put `--model` before a word that looks like a model, and that no flag can take as a value."""
    flags = [FLAG.fullmatch(word) for word in words]
    if any(flag and name_of(flag[1]) in ("model", "model_dir", "model_id") for flag in flags):
        return words
    room = 0.0
    for index, (word, flag) in enumerate(zip(words, flags, strict=True)):
        if flag:
            room = _most_paths(name_of(flag[1])) - (flag[2] is not None)
        elif room <= 0 and _looks_like_model(word):
            return [*words[:index], "--model", *words[index:]]
        else:
            room -= 1
    return words


def _most_paths(spelling: str) -> float:
    """How many of the words after a flag may be its own, even if they look like a model."""
    name = NAMES.get(spelling, spelling)
    if name in _TAKE_ONE_PATH or "." in name:
        return 1
    if not (flag := FLAGS.get(NEGATIONS.get(name, name))):
        return 0 if name.removeprefix("no_") in _TAKE_NO_PATH else math.inf
    if flag.read in OF_SEVERAL or spelling in ("served_model_name", "api_key"):
        return math.inf
    return 0 if flag.read is boolean else 1


def _looks_like_model(word: str) -> bool:
    return bool(re.fullmatch(r"[\w.~-]*/[\w./@+-]+", word)) or os.path.isfile(f"{word}/config.json")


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
