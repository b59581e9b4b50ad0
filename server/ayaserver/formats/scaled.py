"""What GPTQ, AWQ, FP8 and compressed-tensors share: evenly spaced or FP8 codes, times scales."""

import math
import re
from collections.abc import Container
from dataclasses import dataclass, replace

from ayaserver.formats.format import PackedFormat
from ayaserver.formats.packing import NIBBLES, NIBBLES_WITH_ZEROS, Packing
from ayaserver.models.config import Config, UnsupportedError, invalid

SMALLEST_GROUP = 32
UNREAD = "unread"


@dataclass(frozen=True, kw_only=True)
class Scaled(PackedFormat):
    layout: Packing
    # With activation order, a group's columns are scattered. This is then UNREAD or a digest of
    # their order, so that only matrices with the same order are equal in format, and joined.
    # It costs a gather before each matmul, and 4 bytes a column that the plan counts as runtime.
    # llm-compressor's default order changes only the calibration, and so costs nothing.
    order: str = ""
    order_suffix: str = ""  # of the tensor that gives each column's group

    def packing(self, columns: int) -> Packing:
        return self.layout

    def groups(self, columns: int) -> int:
        return math.ceil(columns / (self.layout.group or columns))

    def order_name(self, weight: str, present: Container[str]) -> str | None:
        name = beside(weight, self.order_suffix)
        return name if self.order_suffix and (self.order or name in present) else None


def beside(weight: str, suffix: str) -> str:
    """The name of another tensor of the weight's module."""
    return weight.removesuffix("weight") + suffix


def in_groups(packing: Packing, size: object) -> Packing:
    """A size of -1 stands for whole rows."""
    if size == -1:
        return packing
    if type(size) is not int or size < SMALLEST_GROUP or size.bit_count() != 1:
        raise UnsupportedError(
            f"groups of {size} weights (it reads whole rows, and powers of two from "
            f"{SMALLEST_GROUP} up)"
        )
    return replace(packing, group=size)


def nibbles(symmetric: object, group: object) -> Packing:
    return in_groups(NIBBLES if symmetric else NIBBLES_WITH_ZEROS, group)


def require_among(method: str, options: Config, key: str, *allowed: object) -> None:
    """An absent or empty value counts as None."""
    value = options.get(key) or None
    if (value.lower() if isinstance(value, str) else value) not in allowed:
        raise UnsupportedError(f"{method} with {key} {str(value)[:60]}")


def names(options: Config, key: str) -> list[str]:
    """A list of modules' names. GPTQ's may come in lists of lists."""
    value = options.get(key) or []
    if isinstance(value, list):
        flat = [name for item in value for name in (item if isinstance(item, list) else [item])]
        if all(isinstance(name, str) for name in flat):
            return flat
    raise invalid(key, value, "a list of names")


def is_within(module: str, listed: list[str]) -> bool:
    """Whether a name such as `mlp` or `layers.3` is a run of the module's dotted parts."""
    return any(f".{name.strip('.')}." in f".{module}." for name in listed)


def matches(pattern: str, module: str, key: str) -> bool:
    try:
        return re.match(pattern, module) is not None
    except re.error:
        raise invalid(f"each pattern in {key}", pattern, "a regular expression") from None
