"""A JSON schema's stated limits, and its form for a grammar. The backend has the last word."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ayaserver.api import integers, limits
from ayaserver.api.refusals import invalid_schema
from ayaserver.errors import RequestError
from ayaserver.text.schemas import walk
from ayaserver.text.schemas.blame import blamed
from ayaserver.text.schemas.rewrite import KeywordError, enforceable

ANSWER_RULE = "json"

_COUNTS = ("minItems", "maxItems")
_POSITION = re.compile(r"at (\d+)\(\d+\): (?:failed to compile JSON schema: )?")


class Named(NamedTuple):
    """A schema, with what a refusal calls it."""

    field: str
    schema: walk.Schema
    tool: str | None = None

    def refusal(self, problem: str) -> RequestError:
        where = "" if self.tool is None else f"in the tool {self.tool!r}, "
        return invalid_schema(self.field, where + problem)


def schema_text(schema: dict[str, Any], field: str, tool: str | None = None) -> str:
    """The schema for a grammar, unless it is past a limit, which spares it a trial."""
    refusal = Named(field, schema, tool).refusal
    if "x-guidance" in schema:
        raise refusal("'x-guidance' options are not supported")
    schema = integers.in_schema(schema)
    for count, limit, what in _sizes(_as_text(schema), schema):
        if count > limit:
            raise refusal(f"the schema has {count} {what}, and the limit is {limit}")
    try:
        return _as_text(enforceable(schema))
    except KeywordError as error:
        raise refusal(str(error)) from None


def explained(error: RequestError, lark: str | None, schemas: Mapping[str, Named]) -> RequestError:
    """A backend's refusal names a line of the grammar. Name the tool and the property instead."""
    position, rule = _POSITION.search(str(error)), ANSWER_RULE
    if lark:
        line = lark.split("\n")[int(position[1]) - 1 :][:1] if position else []
        rule = re.split("[^a-z0-9]", "".join(line).lower(), maxsplit=1)[0]
    if error.code != "invalid_schema" or rule not in schemas:
        return error
    problem = _POSITION.sub("", str(error).partition("cannot be enforced. ")[2], count=1)
    problem = problem.partition(". Enable '")[0]  # an option that no client can set
    cause = blamed(problem, schemas[rule].schema)
    return schemas[rule].refusal(str(cause or f"the schema cannot be enforced. {problem}"))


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
