"""Finds the way through a JSON schema, whose parts may be of any type."""

from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_ITEMS = ("items", "prefixItems", "additionalItems")
_HOPS = 8  # references may form a circle
_OPTIONS, _OPTIONS_SIZE = 512, 2**14  # the second counts keywords and listed values
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "array" if isinstance(value, list) else "object")


def types(schema: Schema) -> set[str]:
    """The types that it names, or that its values have. None means any."""
    return set(map(type_of, values(schema) or ())) or set(map(str, as_list(schema.get("type"))))


def values(schema: Schema) -> list[Any] | None:
    """All that it allows, if it lists them."""
    if "const" in schema:
        return [schema["const"]]
    return as_list(schema["enum"]) if "enum" in schema else None


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_dict(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}


def target(schema: Schema, root: Schema) -> Any:
    """What its `$ref` points to, or None if that is no JSON pointer to a part of `root`."""
    document, *steps = str(schema.get("$ref")).split("/")
    found: Any = root if document == "#" else None
    for step in steps:
        if isinstance(found, list) and step.isdecimal() and len(step) < 9:
            found = found[int(step)] if int(step) < len(found) else None
        else:
            found = as_dict(found).get(unquote(step).replace("~1", "/").replace("~0", "~"))
    return found


def resolved(schema: Any, root: Schema) -> Schema:
    """With the keywords of what it refers to. Older pydantic wraps a reference in `allOf`."""
    merged: Schema = {}
    for _ in range(_HOPS):
        merged = {"enum": []} if schema is False else as_dict(schema) | merged
        if len(as_list(merged.get("allOf"))) == 1 and "pattern" not in merged:
            [schema] = as_list(merged.pop("allOf"))
        elif (schema := target(merged, root)) is not None:
            del merged["$ref"]
        else:
            break
    return merged


def options(schema: Any, root: Schema) -> list[Schema]:
    """The first few hundred alternatives of its unions, with the keywords beside each union."""
    found, size = [], 0
    waiting: deque[tuple[Schema, Any]] = deque([({}, schema)])
    seen: set[int] = set()  # a union may hold itself
    while waiting and len(seen) < _OPTIONS and size < _OPTIONS_SIZE:
        shared, part = waiting.popleft()
        if id(part) in seen:
            continue
        seen.add(id(part))
        option = shared | resolved(part, root)
        size += len(option) + len(values(option) or ())
        if inner := as_list(option.pop("anyOf", None) or option.pop("oneOf", None)):
            waiting += ((option, each) for each in inner[: max(0, _OPTIONS - len(waiting))])
        else:
            found.append(option)
    return found


def member(schema: Schema, key: str) -> list[Any]:
    """The schemas that may be meant for this key of an object."""
    if key in (listed := as_dict(schema.get("properties"))):
        return [listed[key]]
    return [*as_dict(schema.get("patternProperties")).values(), schema.get("additionalProperties")]


def standalone(schema: Schema, root: Schema) -> Schema:
    """A copy of a part of `root`, with its own copies of all that it refers to."""
    targets: list[Any] = []
    numbers: dict[int, int] = {}

    def copied(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(copied, value)) if isinstance(value, list) else value
        copy = {key: copied(each) for key, each in value.items()}
        if (found := target(value, root)) is not None:
            if numbers.setdefault(id(found), len(targets)) == len(targets):
                targets.append(found)
            copy["$ref"] = f"#/$defs/{numbers[id(found)]}"
        return copy

    top = copied(schema)
    return top | {"$defs": {str(n): copied(each) for n, each in enumerate(targets)}}  # it grows


def family(schemas: list[Any], root: Schema) -> list[Schema]:
    """These, and all that they refer to or combine: whatever may apply to one value."""
    found: dict[int, Schema] = {}
    waiting = deque(schemas)
    while waiting:
        if isinstance(schema := waiting.popleft(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += beside(schema, root)
    return list(found.values())


def parts(root: Schema) -> Iterator[tuple[str, Schema]]:
    """Each schema that is in use, once, with the place of its value, such as `a.b[]`.

    The caller may change a part, and the walk then goes on through what it has become.
    """
    waiting: deque[tuple[str, Any]] = deque([("", root)])
    seen: dict[int, Schema] = {}  # holds them, lest an id be reused
    while waiting:
        place, schema = waiting.popleft()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen[id(schema)] = schema
        yield place, schema
        unnamed = as_dict(schema.get("patternProperties")).values()
        members = [
            *as_dict(schema.get("properties")).items(),
            *(("*", each) for each in (*unnamed, schema.get("additionalProperties"))),
        ]
        waiting += ((place, each) for each in beside(schema, root))
        waiting += ((f"{place}.{name}"[-200:] if place else name, each) for name, each in members)
        waiting += ((f"{place}[]", each) for key in _ITEMS for each in as_list(schema.get(key)))


def beside(schema: Schema, root: Schema) -> list[Any]:
    """What it refers to or combines."""
    combined = (each for key in _COMBINATIONS for each in as_list(schema.get(key)))
    return [each for each in (target(schema, root), *combined) if each is not None]
