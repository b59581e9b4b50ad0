"""Rewrites a schema for llguidance. Whatever fits the result also fits the original.

The one exception is `uniqueItems`, which `sets.py` sees to while the answer is read.
"""

import copy
from collections.abc import Iterable
from itertools import islice
from typing import Any

from ayaserver.text.schemas import patterns, walk
from ayaserver.text.schemas.walk import Schema, as_dict, as_list

_BEYOND_GRAMMARS = (
    "if", "contains", "dependencies", "dependentRequired", "dependentSchemas",
    "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef",
)  # fmt: skip
# These bound the time that a schema takes outside its worker.
_NAME_LETTERS = 2**16
_OPTIONS_BESIDE_SETS = 1024
_TAGS = 16  # properties that are tried as a tag, and the values of each


class KeywordError(Exception):
    """A keyword that no grammar can enforce."""

    def __init__(self, place: str, keyword: str, advice: str = "Leave it out") -> None:
        where = f"the property {place[:200]!r}" if place else "the schema's top level"
        super().__init__(f"{keyword!r} in {where} cannot be enforced. {advice}")


def enforceable(schema: Schema) -> Schema:
    root, name_letters = copy.deepcopy(schema), 0
    _check_sets(root)
    for place, part in walk.parts(root):
        for keyword in ("required", "properties"):
            if part.get(keyword, ()) is None:
                del part[keyword]
        for keyword in _BEYOND_GRAMMARS:
            if keyword in part:
                raise KeywordError(place, keyword)
        _negation(place, part)
        part.pop("uniqueItems", None)
        _property_names(place, part, root)
        name_letters += sum(map(len, as_dict(part.get("properties"))))
        if name_letters > _NAME_LETTERS:
            raise KeywordError(place, "propertyNames", "The schema lists too many names")
        _tagged_union(part, root)
        _decimal(part)
        _string(place, part)
    return root


def _negation(place: str, part: Schema) -> None:
    """`"not": {}` is how zod says that there is no such value."""
    if "not" in part:
        if part.pop("not") not in ({}, True):
            raise KeywordError(place, "not", "Say what is allowed instead")
        _require(part, [False])


def _check_sets(root: Schema) -> None:
    """An array must still fit its schema once the items that repeat are left out."""
    parts = list(walk.parts(root))
    options = sum(len(walk.beside(part, root)) for _, part in parts)
    for place, part in parts:
        if not part.get("uniqueItems"):
            continue
        is_tuple = "prefixItems" in part or isinstance(part.get("items"), list)
        if is_tuple or part.get("minItems") not in (None, 0, 1):
            advice = "It works only with a 'minItems' of 0 or 1, and not for a tuple"
            raise KeywordError(place, "uniqueItems", advice)
        if options > _OPTIONS_BESIDE_SETS:
            advice = f"It works only among at most {_OPTIONS_BESIDE_SETS} options and references"
            raise KeywordError(place, "uniqueItems", advice)


def _property_names(place: str, part: Schema, root: Schema) -> None:
    if "propertyNames" not in part:
        return
    names = walk.resolved(part.pop("propertyNames"), root)
    listed, found = walk.values(names), patterns.of_string(names)
    combined = not {"anyOf", "oneOf", "allOf", "not", "$ref"}.isdisjoint(names)
    if listed is None and not (found or combined):
        return
    known = as_dict(part.get("properties"))
    if combined or "patternProperties" in part or (listed is None and (known or found[1:])):
        advice = "Give it only a list of names, or one pattern, format or range of lengths"
        raise KeywordError(place, "propertyNames", advice)
    value = part.get("additionalProperties", True)
    if listed is None:
        _check_pattern(place, "propertyNames", found[0])
        part["patternProperties"] = {found[0]: value}
    else:  # by reference, since nested copies would multiply
        definitions = root["$defs"] = as_dict(root.get("$defs"))
        definitions[shared := f"x-value-{len(definitions)}"] = value
        reference = {"$ref": f"#/$defs/{shared}"}
        part["properties"] = {n: known.get(n, reference) for n in listed if isinstance(n, str)}
    part["additionalProperties"] = False


def _tagged_union(part: Schema, root: Schema) -> None:
    """llguidance takes `oneOf` only if it sees that the options exclude each other.

    It does not follow references, as pydantic writes them. A tag with a default must be written.
    """
    options = as_list(part.get("oneOf"))
    if "anyOf" in part or not any("$ref" in as_dict(option) for option in options):
        return
    stated = as_dict(part.get("discriminator")).get("propertyName")
    if isinstance(tag := stated or _tag([walk.resolved(o, root) for o in options], root), str):
        part["anyOf"] = part.pop("oneOf")
        part.pop("discriminator", None)  # llguidance takes no keyword beside a recursive union
        for each in (as_dict(walk.target(as_dict(o), root) or o) for o in options):
            if "properties" in each and tag not in (required := as_list(each.get("required"))):
                each["required"] = [*required, tag]


def _tag(options: list[Schema], root: Schema) -> str | None:
    """A property whose listed values tell all of the options apart."""
    members = [as_dict(option.get("properties")) for option in options]
    for name in islice(members[0], _TAGS):
        seen: set[str] = set()
        for each in members:
            listed = walk.values(walk.resolved(each.get(name), root)) or ()
            if not 0 < len(listed) <= _TAGS or not seen.isdisjoint(map(str, listed)):
                break
            seen.update(map(str, listed))
        else:
            return name
    return None


def _decimal(part: Schema) -> None:
    """pydantic takes a Decimal as a number or as text. Only the text's pattern is out of reach."""
    options = as_list(part.get("anyOf"))
    if any(as_dict(option).get("type") == "number" for option in options):
        part["anyOf"] = [
            option
            for option in options
            if not str(as_dict(option).get("pattern")).startswith(patterns.DECIMAL)
        ]


def _string(place: str, part: Schema) -> None:
    name = str(part.get("format"))
    if name not in patterns.STANDARD_FORMATS:
        part.pop("format", None)
        if name in patterns.FORMATS:
            part.setdefault("pattern", f"^({patterns.FORMATS[name]})$")
    if name == "duration" and str(part.get("pattern")).startswith(patterns.ZOD_DURATION):
        del part["pattern"]  # it takes all that the format does
    if isinstance(part.get("pattern"), str):
        *others, part["pattern"] = patterns.conjunction(part["pattern"])
        _check_pattern(place, "pattern", part["pattern"])
        if others:
            _require(part, ({"pattern": pattern} for pattern in others))
    for pattern in as_dict(part.get("patternProperties")):
        _check_pattern(place, "patternProperties", pattern)


def _check_pattern(place: str, keyword: str, pattern: str) -> None:
    if found := patterns.beyond_grammars(pattern):
        raise KeywordError(place, keyword, f"Write the expression without '{found}'")


def _require(part: Schema, schemas: Iterable[Any]) -> None:
    part["allOf"] = [*as_list(part.get("allOf")), *schemas]
