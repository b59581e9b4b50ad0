"""Readers that turn typed text into a value, or raise `ValueError` with what they expected."""

import json
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

Reader = Callable[[str], object]

_NAME = re.compile(r"[^\x00-\x1f\x7f?#]+")


def clean(text: str) -> str:
    """Drop what editors and `echo` leave around a value."""
    return text.strip().lstrip("\ufeff").strip()


def boolean(text: str) -> bool:
    if text.lower() in ("true", "t", "yes", "y", "on", "1"):
        return True
    if text.lower() in ("false", "f", "no", "n", "off", "0"):
        return False
    raise ValueError("true or false")


def _number(text: str) -> float:
    """NaN where the text is no number, since NaN fails every range check."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def whole(least: int, most: int = 2**31 - 1) -> Reader:
    def read(text: str) -> int:
        number = _number(text)  # Helm writes large numbers as 3.2e+07
        if not (least <= number <= most and number.is_integer()):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(number)

    return read


def tokens(text: str) -> int:
    """A count of tokens. As in vLLM, k is 1000 and K is 1024."""
    unit = {"k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}.get(text[-1])
    number = round(_number(text[:-1]) * unit, 6) if unit else _number(text)
    if not (1 <= number < 2**31 and number.is_integer()):
        raise ValueError("a positive whole number of tokens")
    return int(number)


def tokens_or_auto(text: str) -> int | None:
    try:
        return None if text.lower() in ("auto", "-1") else tokens(text)
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


def tokens_or_zero(text: str) -> int:
    return 0 if _number(text) == 0 else tokens(text)


def rate(text: str) -> float:
    if not 1e-6 <= _number(text) <= 1e9:
        raise ValueError("a number above 0, such as 2.5")
    return float(text)


def fraction(text: str) -> float:
    if not 0 < _number(text) <= 1:
        raise ValueError("a fraction above 0 and at most 1, such as 0.9")
    return float(text)


def seconds(least: float) -> Reader:
    def read(text: str) -> float:
        number = _number(text.lower().removesuffix("s"))
        if not least <= number <= 86400:
            raise ValueError(f"a number of seconds from {least:g} to 86400")
        return number

    return read


def choice(*names: str, **synonyms: str) -> Reader:
    def read(text: str) -> str:
        name = text.lower().replace("-", "_")
        if name not in names and name not in synonyms:
            raise ValueError(f"one of {', '.join(names)}")
        return synonyms.get(name, name)

    return read


def url(*schemes: str) -> Reader:
    def read(text: str) -> str:
        with suppress(ValueError):
            parts = urlsplit(text)
            plain = not (parts.username or parts.query or parts.fragment or " " in text)
            if parts.scheme in schemes and parts.hostname and parts.port != 0 and plain:
                return parts.geturl()
        raise ValueError(
            f"a URL that starts with {':// or '.join(schemes)}://, with no user or query"
        )

    return read


def matching(pattern: str, expected: str, normalize: Callable[[str], str] = str) -> Reader:
    def read(text: str) -> str:
        if not re.fullmatch(pattern, normalize(text)):
            raise ValueError(expected)
        return normalize(text)

    return read


def speculation(text: str) -> str:
    """YAML reads a bare `off` as false."""
    if word := {"auto": "auto", "off": "off", "false": "off"}.get(text.lower()):
        return word
    try:
        return str(whole(2, 32)(text))
    except ValueError as error:
        raise ValueError(f"auto, off, or {error}") from None


def path(text: str) -> str:
    return os.path.expanduser(text)  # a shell leaves the ~ of --flag=~/x


def paths(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(path, filter(None, text.splitlines()))))


def path_or(*words: str) -> Reader:
    return lambda text: text.lower() if text.lower() in words else path(text)


def model_name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError("a name that can stand in a URL, without ? or #")
    return text


def model_names(text: str) -> tuple[str, ...]:
    return tuple(model_name(line.strip()) for line in text.splitlines() if line.strip())


def _listed(text: str, pattern: str, expected: str) -> tuple[str, ...]:
    """Words apart by commas or spaces, or vLLM's JSON list, whose quotes a shell may have taken."""
    words = re.findall(r"""[^\s,"']+""", text[1:-1] if text[0] + text[-1] == "[]" else text)
    if not all(re.fullmatch(pattern, word, re.ASCII) for word in words):
        raise ValueError(expected)
    return tuple(words)


def origins(text: str) -> tuple[str, ...]:
    """As a browser writes them in `Origin`."""
    pattern = r"\*|[a-z][\w+.-]*://[\w.:\[\]-]+/?"
    found = _listed(text.lower(), pattern, "origins such as https://chat.example.org, or *")
    return tuple(
        re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", each.rstrip("/")) for each in found
    )


def hosts(text: str) -> tuple[str, ...]:
    pattern = r"\*|[\w.-]+|[0-9a-f]*(:[0-9a-f]*){2,}"
    return _listed(text.lower(), pattern, "host names with no scheme or port, or *")


def url_paths(text: str) -> tuple[str, ...]:
    return _listed(text, r"/\S*", "paths such as /health,/metrics")


def json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    raise ValueError("""a JSON object. For a shell, quote it whole, as in '{"name": false}'""")


def named_paths(text: str) -> tuple[tuple[str, str], ...]:
    """NAME=PATH or vLLM's JSON objects, apart by spaces or on lines of their own."""
    found: dict[str, str] = {}
    for entry in filter(
        None, re.split(r"\s*\n\s*|\s+(?=[^\s=/]+(?:/[^\s=]+)?=)|(?<=})\s+(?={)", text)
    ):
        name, _, place = (part.strip() for part in entry.partition("="))
        if entry.startswith("{"):
            name, place = _json_module(entry)
        if not place or not _NAME.fullmatch(name):
            raise ValueError("NAME=PATH for each adapter, with no ? or # in a name")
        if found.setdefault(name, path(place)) != path(place):
            raise ValueError(f"free of repeated names, such as {name!r}")
    return tuple(found.items())


def _json_module(text: str) -> tuple[str, str]:
    try:
        module = json.loads(text)
        revision = f"@{module['revision'].strip()}" if module.get("revision") else ""
        return module["name"].strip(), module["path"].strip() + revision
    except (ValueError, KeyError, AttributeError, RecursionError):
        raise ValueError('NAME=PATH, or JSON with a "name" and a "path"') from None


def route_prefix(text: str) -> str:
    if not re.fullmatch(r"[\w./-]*", text, re.ASCII):
        raise ValueError("a path such as /openai, or / for none")
    return f"/{text.strip('/')}".rstrip("/")


# The readers of flags that take several values, which they get on lines of their own.
OF_SEVERAL = (paths, named_paths, model_names, origins, hosts, url_paths)
