"""Finds the keyword and the property behind a refusal of llguidance's, which names few of them."""

import re
from collections.abc import Callable
from fractions import Fraction
from itertools import product
from math import ceil, floor
from typing import Annotated, Any

import msgspec

from ayaserver.text.schemas import walk
from ayaserver.text.schemas.rewrite import KeywordError
from ayaserver.text.schemas.walk import Schema, as_list

_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_RANGES = (
    *product(("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")),
    *((f"min{what}", f"max{what}") for what in ("Length", "Items", "Properties")),
)
_SUSPECTS = 5

_Part = dict[str, Any] | bool
_FILLED = msgspec.Meta(min_length=1)
_A_SCHEMA = 'a schema, such as {"type": "string"}'
# The type that each keyword's value must have, and how to say it.
_SHAPES: dict[str, tuple[Any, str]] = {
    "type": (str | Annotated[list[str], _FILLED], "the name of a type, or a list of them"),
    "items": (_Part | list[_Part], _A_SCHEMA),
    "prefixItems": (list[_Part], "a list of schemas"),
    "required": (list[str] | None, "a list of names"),
    "multipleOf": (float, "a number"),
    **dict.fromkeys(("pattern", "$ref"), (str, "a text")),
    **dict.fromkeys(("additionalProperties", "additionalItems"), (_Part, _A_SCHEMA)),
    **dict.fromkeys(
        ("anyOf", "oneOf", "allOf"),
        (Annotated[list[_Part], _FILLED], "a list of one or more schemas"),
    ),
    **dict.fromkeys(
        ("properties", "patternProperties", "$defs", "definitions"),
        (dict[str, _Part] | None, f"an object in which each value is {_A_SCHEMA}"),
    ),
}


def _is_mistyped(part: Schema, keyword: str) -> bool:
    return any(name not in _TYPES for name in as_list(part[keyword]))


def _is_no_bound(part: Schema, keyword: str) -> bool:
    bound = _number(part[keyword])
    return bound is None or (not keyword.endswith("imum") and (bound < 0 or bound % 1 != 0))


def _leaves_no_room(part: Schema, low: str) -> bool:
    step = _number(part.get("multipleOf")) or int(part.get("type") == "integer")
    for high in (high for each, high in _RANGES if each == low):
        least, most = _number(part[low]), _number(part.get(high))
        if least is None or most is None:
            continue
        open_low, open_high = low.startswith("exclusive"), high.startswith("exclusive")
        if step > 0:
            steps = floor(least / step) + 1 if open_low else ceil(least / step)
            least, open_low = Fraction(steps * step), False
        if least > most or (least == most and (open_low or open_high)):
            return True
    return False


def _lists_no_value(part: Schema, _: str) -> bool:
    allowed = as_list(part.get("type")) or _TYPES
    found = set(map(walk.type_of, walk.values(part) or ()))
    return not any(
        name in allowed for name in found | ({"number"} if "integer" in found else set())
    )


def _number(value: Any) -> Fraction | None:
    return Fraction(str(value)) if type(value) in (int, float) else None


_NO_VALUE = "Unsatisfiable|integer range"
# What llguidance says, the keywords that it may mean, and how to tell which of their uses.
_SIGNS: tuple[tuple[str, tuple[str, ...], Callable[[Schema, str], bool] | None], ...] = (
    ("Invalid type|type must be", ("type",), _is_mistyped),
    ("^Expected .* for '{}'", tuple(bound for pair in _RANGES for bound in pair), _is_no_bound),
    (_NO_VALUE, tuple(low for low, _ in _RANGES), _leaves_no_room),
    (_NO_VALUE, ("const", "enum"), _lists_no_value),
    (_NO_VALUE, ("pattern",), lambda part, _: "minLength" in part or "maxLength" in part),
    ("^{} must be an array", ("enum",), lambda part, key: not isinstance(part[key], list)),
    ("oneOf", ("oneOf",), None),
    ("regex", ("pattern",), None),
    ("[Pp]ointer|[Rr]esource|reference", ("$ref",), None),
    ("min/maxProperties", ("minProperties", "maxProperties"), None),
)


def blamed(problem: str, schema: Schema) -> KeywordError | None:
    parts = list(walk.parts(schema))
    for sign, keywords, is_wrong in _SIGNS:
        for keyword in (each for each in keywords if re.search(sign.format(each), problem)):
            uses = [(place, part) for place, part in parts if keyword in part]
            if places := [p for p, part in uses if not is_wrong or is_wrong(part, keyword)]:
                advice = "No value fits both it and the keywords beside it"
                suspects = " or ".join(dict.fromkeys(places[:_SUSPECTS]))
                return KeywordError(suspects, keyword, advice if sign == _NO_VALUE else problem)
    return _malformed(parts) if re.search(f"must be|^Expected|{_NO_VALUE}", problem) else None


def _malformed(parts: list[tuple[str, Schema]]) -> KeywordError | None:
    for place, part in parts:
        for keyword in (each for each in part if each in _SHAPES):
            kind, expected = _SHAPES[keyword]
            try:
                msgspec.convert(part[keyword], kind)
            except msgspec.ValidationError:
                return KeywordError(place, keyword, f"It must be {expected}")
    return None
