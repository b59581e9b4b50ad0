"""What another server's own tools left in a history. The model reads it as text."""

import re
from typing import Any

from ayaserver.text.dialects.dialect import as_json

_BINARY_FIELDS = (("base64", "data"), ("image_generation_call", "result"))  # by their owner's type
_DATA_URL = re.compile(r"data:[^,]*;base64,")


def as_text(item: dict[str, Any], place: str, ignored: list[str]) -> str:
    """A line of JSON. What is encrypted or binary is left out, and named in `ignored`."""

    def readable(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(readable, value)) if isinstance(value, list) else value
        kept = {}
        for name, each in value.items():
            if each and _is_opaque(value.get("type"), name, each):
                ignored.append(f"{place}.{name[:64]}")
            elif each is not None and name != "cache_control":
                kept[name] = readable(each)
        return kept

    return as_json(readable(item))


def _is_opaque(owner: Any, name: str, value: Any) -> bool:
    is_data_url = isinstance(value, str) and bool(_DATA_URL.match(value))
    return is_data_url or name.startswith("encrypted_") or (owner, name) in _BINARY_FIELDS
