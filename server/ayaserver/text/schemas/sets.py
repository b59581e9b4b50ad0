"""Holds JSON to `uniqueItems`, which no grammar can: an item that repeats another is left out."""

import json
from dataclasses import dataclass, field
from typing import Any

from ayaserver.text.schemas import walk
from ayaserver.text.schemas.walk import Schema, as_list


def has_sets(schema: Schema) -> bool:
    return any(part.get("uniqueItems") for _, part in walk.parts(schema))


@dataclass
class _Container:
    schemas: list[Schema]
    is_array: bool
    seen: set[str] | None  # a set's items so far
    start: int  # of the current member, with the comma before it, in what is held
    index: int = 0
    key: str = ""


@dataclass
class SetFilter:
    """Passes on JSON that a grammar has made. Each item of a set is held until it is whole."""

    _root: Schema
    _open: list[_Container] = field(default_factory=list)
    _held: list[str] = field(default_factory=list)  # letters
    _string: list[str] = field(default_factory=list)  # the last one, which may be a key
    _in_string: bool = False
    _escaped: bool = False

    def add(self, piece: str) -> str:
        for letter in piece:
            self._read(letter)
            self._held.append(letter)
        sets = [each for each in self._open if each.seen is not None]
        certain = sets[0].start if sets else len(self._held)
        for each in sets:
            each.start -= certain
        text = "".join(self._held[:certain])
        del self._held[:certain]
        return text

    def flush(self) -> str:
        held, self._held = self._held, []
        return "".join(held)

    def _read(self, letter: str) -> None:
        if self._in_string:
            self._string.append(letter)
            self._in_string = self._escaped or letter != '"'
            self._escaped = letter == "\\" and not self._escaped
        elif letter == '"':
            self._in_string, self._string = True, [letter]
        elif letter == ":":
            self._open[-1].key = json.loads("".join(self._string))
        elif letter in "[{":
            schemas = walk.family(self._member(), self._root)
            is_set = letter == "[" and any(each.get("uniqueItems") for each in schemas)
            start = len(self._held) + 1
            self._open.append(_Container(schemas, letter == "[", set() if is_set else None, start))
        elif letter in ",]}":
            self._end_member(self._open[-1] if letter == "," else self._open.pop())

    def _member(self) -> list[Any]:
        """The schemas of the value that starts here."""
        if not self._open:
            return [self._root]
        outer = self._open[-1]
        if outer.is_array:
            return [_item(schema, outer.index) for schema in outer.schemas]
        return [each for schema in outer.schemas for each in walk.member(schema, outer.key)]

    def _end_member(self, container: _Container) -> None:
        container.index += 1
        if container.seen is None:
            return
        item = _canonical("".join(self._held[container.start :]).removeprefix(","))
        if item in container.seen:
            del self._held[container.start :]
        container.seen.add(item)
        container.start = len(self._held)


def _item(schema: Schema, index: int) -> Any:
    first, rest = as_list(schema.get("prefixItems")), schema.get("items")
    if isinstance(rest, list):  # as draft 7 writes a tuple
        first, rest = rest, schema.get("additionalItems")
    return first[index] if index < len(first) else rest


def _canonical(text: str) -> str:
    """The order of keys makes no difference, and `1.0` is `1`."""

    def number(written: str) -> float:
        return int(value) if (value := float(written)).is_integer() else value

    try:
        return json.dumps(json.loads(text, parse_float=number), sort_keys=True)
    except (ValueError, RecursionError):  # an empty set, or too long or deep for Python
        return text
