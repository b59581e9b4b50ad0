"""A JSON object to a typed body. No field is dropped without a word."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from ayaserver.api import integers
from ayaserver.api.openai.foreign import INNER_INSTEAD, INNER_TAGS, INSTEAD, KNOWN, NEUTRAL, TAGS
from ayaserver.api.refusals import invalid, unsupported
from ayaserver.api.request import MOST_IGNORED
from ayaserver.errors import RequestError

S = TypeVar("S", bound=msgspec.Struct)


def read_fields(
    kind: type[S],
    body: dict[str, Any],
    instead: Mapping[str, str] = {},
    left_out: Sequence[str] = (),
) -> tuple[S, list[str]]:
    """Return the typed body, and the names of fields that mean nothing to this server.

    `instead` is the format's own advice: on a field that it refuses, or on one such as
    "tools.type", whose value is none of those that it takes. `left_out` names what its reader
    has already taken out of the body.
    """
    given = _without_nulls(body)
    own = kind.__struct_fields__
    unknown: list[str] = []
    for name in (name for name in given if name not in own and name not in TAGS):
        if name in KNOWN or name in instead:
            _require_neutral(name, given, instead)
        elif len(unknown) < MOST_IGNORED:
            _refuse_misspelling(name[:64], own)
            unknown.append(name[:64])
    typed = convert(given, kind, instead=instead)
    inner = (each for name in own for each in _inner(getattr(typed, name), given.get(name), name))
    return typed, list(dict.fromkeys([*unknown, *left_out, *inner]))[:MOST_IGNORED]


def convert(
    given: dict[str, Any], kind: type[S], *, at: str = "", instead: Mapping[str, str] = {}
) -> S:
    """`at` is what the body has before each field's name."""
    given = integers.in_fields(given, kind)
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise _explain(error, kind, given, at, instead) from None


def _inner(typed: Any, given: Any, place: str) -> Iterator[str]:
    """The names, without indexes, of what typing has left out of a message, a part or the like."""
    if isinstance(typed, list) and typed and isinstance(typed[0], msgspec.Struct):
        for index, pair in enumerate(zip(typed, given, strict=True)):
            yield from _inner(*pair, f"{place}[{index}]")
    elif isinstance(typed, msgspec.Struct) and given:
        for name, value in given.items():
            if name in typed.__struct_fields__:
                yield from _inner(getattr(typed, name), value, f"{place}.{name}")
            elif value and name in INNER_INSTEAD:
                raise unsupported(f"{place}.{name}", INNER_INSTEAD[name])
            elif value and name not in INNER_TAGS and name != typed.__struct_config__.tag_field:
                yield f"{_without_indexes(place)}.{name[:64]}"


def _without_indexes(path: str) -> str:
    return re.sub(r"\[\d+\]", "", path)


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """A null means the default, except inside a schema, where it is a value."""
    nested = ("stream_options", "response_format", "json_schema", "structured_outputs")
    return {
        name: _without_nulls(value) if name in nested and isinstance(value, dict) else value
        for name, value in fields.items()
        if value is not None
    }


def _require_neutral(name: str, given: dict[str, Any], instead: Mapping[str, str]) -> None:
    value = given[name]
    neutral = value in NEUTRAL[name] if name in NEUTRAL else not value
    if name == "best_of":
        neutral = value in (1, given.get("n"))
    elif name == "do_sample":
        neutral = value == (given.get("temperature") != 0)
    if not neutral:
        raise unsupported(name, instead.get(name) or INSTEAD.get(name, "Leave it out."))


def _refuse_misspelling(name: str, own: tuple[str, ...]) -> None:
    for meant in difflib.get_close_matches(name.strip().lower(), own, n=1, cutoff=0.8):
        message = f"Unknown field {name!r}. Did you mean '{meant}'?"
        raise RequestError(message, param=name, code="unknown_parameter")


def _explain(
    error: msgspec.ValidationError,
    kind: type[S],
    given: dict[str, Any],
    at: str,
    instead: Mapping[str, str],
) -> RequestError:
    """Reword "Expected `int` >= 1 - at `$.n`" with the value that was given."""
    problem, found, path = str(error).rpartition(" - at `$.")
    if not found:
        name = str(error).split("`")[1]
        return RequestError(f"'{name}' is required.", param=name, code="missing_parameter")
    path = path.rstrip("`").removesuffix("[...]")
    problem = problem[0].lower() + problem[1:200].replace("`", "").replace(" | null", "")
    value: Any = given
    for key, index in re.findall(r"(\w+)|\[(\d+)\]", path):
        value = value[key] if key else value[int(index)]
    if problem.startswith("invalid") and (advice := instead.get(_without_indexes(path))):
        return unsupported(path, f"It is {str(value)[:40]!r}. {advice}")
    if "of length" in problem:
        problem += f", got {len(value)}"
    elif isinstance(value, int | float) and ", got" not in problem:
        problem += f", got {json.dumps(value)[:40]}"
    elif problem.startswith("invalid") and path in ("tool_choice", "tool_choice.type"):
        problem = 'expected none, auto, required or {"type": "function", "function": {"name": ...}}'
    elif problem.startswith("invalid enum"):
        *others, last = dict.fromkeys(_choices(kind, _without_indexes(path).split(".")))
        problem = f"expected {', '.join(others)} or {last}" if others else f"expected {last}"
    return invalid(at + path, problem)


def _choices(kind: Any, names: list[str]) -> Iterator[str]:
    """The values of the `Literal` to which these names of fields lead."""
    if get_origin(kind) is Literal:
        yield from () if names else map(str, get_args(kind))
    elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            if [field.name] == names[:1]:
                yield from _choices(field.type, names[1:])
    else:
        for inner in get_args(kind):
            yield from _choices(inner, names)
