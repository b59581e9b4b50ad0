"""An argument between XML tags: a text stands as it is, and any other value as JSON.

So only the schema tells the text `5` from the number.
"""

import operator
from collections.abc import Callable, Generator, Iterator
from typing import Any

import msgspec

from ayaserver.grammars import lark
from ayaserver.text.dialects.dialect import as_json
from ayaserver.text.scanner import Scanner
from ayaserver.text.schemas import patterns, walk
from ayaserver.text.schemas.walk import Schema

END = "\n</parameter>"

_ALL_TYPES = {"string", "number", "boolean", "null", "array", "object"}
_ANNOTATIONS = {"title", "description", "default", "examples"}
_WORDS: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}
_PYTHON_WORDS = {"None": "null", "True": "true", "False": "false"}  # as older templates show them
_LONGEST_SCALAR = 32
_decode = msgspec.json.Decoder(float_hook=float).decode  # JSON's numbers have no greatest
_BOUNDS: dict[str, Callable[[float, float], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda value, step: bool(step) and value % step == 0,
}


def write(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def read(
    scanner: Scanner,
    options: list[Schema],
    exact: bool,
    enforced: bool,
    send: Callable[[str], None],
) -> Generator[None, None, bool]:
    """Send it on as JSON, as soon as its type is certain. Return whether its tag was closed."""
    types = {kind for option in options for kind in _types(option)}
    if enforced and "string" not in types:
        return bool((yield from scanner.until((END,), send)))
    held: str | None = ""  # None once it is known to be a text

    def take(piece: str) -> None:
        nonlocal held
        if held is None:
            send(as_json(piece)[1:-1])
        elif _is_text(held := held + piece, types):
            send(as_json(held)[:-1])
            held = None

    if not (yield from scanner.until((END,) if exact else (END, END[1:]), take)):
        return False
    send('"' if held is None else _typed(held, options, "string" in types))
    return True


def _types(option: Schema) -> set[str]:
    return set() if walk.values(option) == [] else walk.types(option) or _ALL_TYPES


def _is_text(start: str, types: set[str]) -> bool:
    if "string" not in types or len(types) == 1:
        return "string" in types
    return len(start) > _LONGEST_SCALAR and not start.startswith(_brackets(types))


def _brackets(types: set[str]) -> tuple[str, ...]:
    return tuple(first for kind, first in (("array", "["), ("object", "{")) if kind in types)


def _typed(text: str, options: list[Schema], may_be_text: bool) -> str:
    """What is of no type that the schema allows stays a text, so that nothing is lost."""
    listed = [value for option in options for value in walk.values(option) or ()]
    written = text.strip()
    if text in listed:
        return as_json(text)
    if not may_be_text:
        written = _PYTHON_WORDS.get(written, written)
    try:
        value = _decode(written)
    except (msgspec.DecodeError, RecursionError):
        return as_json(text)
    fits = not isinstance(value, str) and any(_fits(value, option) for option in options)
    return written if fits or not may_be_text else as_json(text)


def _fits(value: Any, option: Schema) -> bool:
    """A grammar has seen to arrays and objects, but takes a number for a text."""
    if (listed := walk.values(option)) is not None:
        return as_json(value) in map(as_json, listed)
    kind, types = walk.type_of(value), _types(option)
    if kind not in ("integer", "number"):
        return kind in types
    bounds = ((holds, option.get(keyword)) for keyword, holds in _BOUNDS.items())
    within = all(holds(value, limit) for holds, limit in bounds if isinstance(limit, int | float))
    return within and (kind in types or "number" in types)


def rules(rule: str, schema: Any, root: Schema) -> list[str]:
    """Lark for the value and its closing tag, or nothing if no value fits."""
    options, end = walk.options(schema, root), lark.literal(END)
    types = {kind for option in options for kind in _types(option)}
    if not types:
        return []
    if any(option.keys() <= _ANNOTATIONS for option in options):
        return [f"{rule}[lazy]: {lark.ANY_TEXT} {end}"]
    if "string" not in types:
        return [f"{rule}: {lark.json_value(walk.standalone(schema, root))} {end}"]

    # The lexer takes the longest match and never goes back, so these end with the closing tag.
    words, texts, others = [], [], []
    for option in options:
        if (listed := walk.values(option)) is not None:
            words += listed
            continue
        kinds = _types(option)
        words += [word for kind in sorted(kinds) for word in _WORDS.get(kind, ())]
        if "string" in kinds:
            texts.append(" & ".join(_text_terms(option, root, _brackets(types))))
        if rest := sorted(kinds - {"string", *_WORDS}):
            others.append(option | {"type": rest})
    choices = [lark.literal(write(word) + END) for word in words if END not in write(word)]
    lines = []
    if texts:
        choices.append(f"{rule}_text")
        lines.append(f"{rule}_text[lazy]: ({' | '.join(texts)}) {end}")
    if others:
        choices.append(f"{rule}_json {end}")
        lines.append(f"{rule}_json: {lark.json_value(walk.standalone({'anyOf': others}, root))}")
    return [f"{rule}: {' | '.join(choices)}", *lines] if choices else []


def _text_terms(option: Schema, root: Schema, barred_starts: tuple[str, ...]) -> Iterator[str]:
    anything = lark.ANY_TEXT
    yield anything
    found = [p for part in walk.family([option], root) for p in patterns.of_string(part)]
    for pattern in found:
        at_start, at_end = patterns.anchors(pattern)
        whole = lark.regex(pattern, only_ascii="dw")
        yield f"({'' if at_start else anything} {whole} {'' if at_end else anything})"
    if found:
        yield f"~({anything} {lark.literal(END)} {anything})"
    for start in barred_starts:
        yield f"~({lark.literal(start)} {anything})"
