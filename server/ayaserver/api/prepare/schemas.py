"""A JSON schema's stated limits, and its form for a grammar. The backend has the last word."""

import json
from collections.abc import Iterator
from typing import Any

from ayaserver.api import integers, limits
from ayaserver.api.refusals import invalid_schema
from ayaserver.text.schemas.rewrite import KeywordError, enforceable

_COUNTS = ("minItems", "maxItems")


def schema_text(schema: dict[str, Any], field: str, tool: str | None = None) -> str:
    """The schema for a grammar, unless it is past a limit, which spares it a trial."""
    where = "" if tool is None else f"in the tool {tool!r}, "
    if "x-guidance" in schema:
        raise invalid_schema(field, f"{where}'x-guidance' options are not supported")
    schema = integers.in_schema(schema)
    for count, limit, what in _sizes(_as_text(schema), schema):
        if count > limit:
            problem = f"the schema has {count} {what}, and the limit is {limit}"
            raise invalid_schema(field, where + problem)
    try:
        return _as_text(enforceable(schema))
    except KeywordError as error:
        raise invalid_schema(field, f"{where}{error}") from None


def _as_text(schema: dict[str, Any]) -> str:
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))


def _sizes(text: str, schema: dict[str, Any]) -> Iterator[tuple[float, int, str]]:
    yield len(text.encode()), limits.SCHEMA_BYTES, "bytes"
    entries = list(_entries(schema))
    objects = [value for key, value in entries if key == "properties" and isinstance(value, dict)]
    yield sum(map(len, objects)), limits.SCHEMA_PROPERTIES, "properties"
    counts = [abs(n) for key, n in entries if key in _COUNTS and isinstance(n, int | float)]
    repeats = sum(min(n, 2**63) for n in counts)
    yield repeats, limits.SCHEMA_REPEATS, "items in its 'minItems' and 'maxItems'"
    targets = {value for key, value in entries if key == "$ref" and isinstance(value, str)}
    yield len(targets), limits.SCHEMA_REFERENCES, "targets of '$ref'"


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _entries(item)
