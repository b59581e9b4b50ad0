"""`response_format` to a JSON schema that both backends can enforce."""

import functools
import json
from collections.abc import Iterator
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from ayaserver.api import limits
from ayaserver.api.requests import ResponseFormat
from ayaserver.errors import RequestError

_COUNTS = ("minItems", "maxItems")


def checked_schema(response_format: ResponseFormat | None) -> str | None:
    """Return the schema as JSON text. This may take a while, but lets other threads run."""
    if response_format is None:
        return None
    kind, wrapper = response_format.type, response_format.json_schema
    if (kind == "json_schema") != (wrapper is not None):
        raise _invalid("'json_schema' must be given if, and only if, 'type' is 'json_schema'")
    if wrapper is None:
        return '{"type":"object"}' if kind == "json_object" else None
    if "x-guidance" in wrapper.schema:
        raise _invalid("'x-guidance' options are not supported")
    text = json.dumps(wrapper.schema, ensure_ascii=False, separators=(",", ":"))
    _check_size(text, wrapper.schema)
    if problem := _problem(text):
        raise _invalid(f"the schema cannot be enforced. {problem}")
    return text


def _check_size(text: str, schema: dict[str, Any]) -> None:
    """Refuse what would exhaust the compiler's memory or stack, which ends the process."""
    _at_most(len(text.encode()), limits.SCHEMA_BYTES, "bytes")
    entries = list(_entries(schema))
    objects = [value for key, value in entries if key == "properties" and isinstance(value, dict)]
    _at_most(sum(map(len, objects)), limits.SCHEMA_PROPERTIES, "properties")
    counts = [abs(n) for key, n in entries if key in _COUNTS and isinstance(n, int | float)]
    _at_most(
        sum(min(n, 2**63) for n in counts),
        limits.SCHEMA_REPEATS,
        "items in its 'minItems' and 'maxItems'",
    )
    targets = {value for key, value in entries if key == "$ref" and isinstance(value, str)}
    _at_most(len(targets), limits.SCHEMA_REFERENCES, "targets of '$ref'")


def _at_most(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise _invalid(f"the schema has {count} {what}, and the limit is {limit}")


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _entries(item)


@functools.lru_cache(maxsize=128)
def _problem(schema: str) -> str | None:
    """Compile the schema and take a first step, over bytes, which every tokenizer can write."""
    try:
        grammar = LLMatcher.grammar_from_json_schema(schema)
    except ValueError as error:
        return str(error)[:300]
    matcher = LLMatcher(_bytes(), grammar, log_level=0)
    matcher.compute_bitmask()
    if not matcher.is_error():
        return None
    problem = matcher.get_error().splitlines()[0][:300]
    return "Nothing matches it" if problem.startswith("NoExtension") else problem


@functools.cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")


def _invalid(problem: str) -> RequestError:
    message = f"Invalid 'response_format': {problem.rstrip('.')}."
    return RequestError(message, param="response_format", code="invalid_schema")
