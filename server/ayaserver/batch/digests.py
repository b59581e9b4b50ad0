"""The hashes by which a line is known again. Stored results hold them, so they must not change."""

import hashlib
import json
from typing import Any

# A template shows these as they are written, or a grammar has them written so.
_VERBATIM_OBJECTS = (
    *("parameters", "input_schema", "arguments", "input", "content", "output"),
    *("chat_template_kwargs", "const"),
)
_VERBATIM_LISTS = ("documents", "enum")


def digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(parts).encode(), digest_size=10).digest())


def with_integers(value: Any) -> Any:
    """`value` with 2 for each 2.0."""

    def number(text: str) -> float | int:
        exact = float(text)
        return int(exact) if exact.is_integer() and abs(exact) < 2**53 else exact

    return json.loads(json.dumps(value), parse_float=number)


def with_sorted_keys(value: Any, name: str = "") -> Any:
    """Keys stay in their order where the model sees it. `name` is the key that holds `value`."""
    if isinstance(value, list) and name not in _VERBATIM_LISTS:
        return [with_sorted_keys(item) for item in value]
    if isinstance(value, dict) and name not in _VERBATIM_OBJECTS:
        keys = list(value) if name == "properties" else sorted(value)
        return {key: with_sorted_keys(value[key], key) for key in keys}
    return value
