"""JSON has one kind of number, so `5.0` is as good as `5` wherever an integer is due."""

from functools import cache
from typing import Any

from msgspec import Struct, inspect

# The keywords of a JSON schema that llguidance takes only as integers.
_COUNTS = frozenset(
    f"{end}{what}" for end in ("min", "max") for what in ("Items", "Length", "Properties")
)


def in_fields(given: dict[str, Any], kind: type[Struct]) -> dict[str, Any]:
    """Only `kind`'s integer fields change. Schemas and arguments keep their numbers as written."""
    names = _integer_fields(kind)
    return {name: _whole(value) if name in names else value for name, value in given.items()}


def in_schema(value: Any) -> Any:
    """A copy for the grammar, in which counts such as `maxItems` are integers."""
    if isinstance(value, list):
        return list(map(in_schema, value))
    if isinstance(value, dict):
        return {
            key: in_schema(_whole(each) if key in _COUNTS else each) for key, each in value.items()
        }
    return value


def _whole(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return [_whole(each) for each in value] if isinstance(value, list) else value


@cache
def _integer_fields(kind: type[Struct]) -> frozenset[str]:
    struct = inspect.type_info(kind)
    assert isinstance(struct, inspect.StructType)
    return frozenset(field.encode_name for field in struct.fields if _takes_integers(field.type))


def _takes_integers(kind: inspect.Type) -> bool:
    if isinstance(kind, inspect.UnionType):
        return any(map(_takes_integers, kind.types))
    if isinstance(kind, inspect.ListType):
        return _takes_integers(kind.item_type)
    return isinstance(kind, inspect.IntType)
