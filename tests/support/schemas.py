"""Schemas as pydantic and zod write them. Each is an object with the property `x`."""

import datetime
import decimal
import enum
import fractions
import json
import pathlib
import uuid
from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, Field


class Colour(enum.Enum):
    RED, DOTTED = "red", "a.b"


class Leaf(BaseModel):
    kind: Literal["leaf"] = "leaf"
    marks: set[bool]


class Branch(BaseModel):
    kind: Literal["branch"] = "branch"
    next: "Annotated[Leaf | Branch, Field(discriminator='kind')]"


_TYPES = {
    "set": set[str],
    "set of choices": frozenset[Colour] | None,
    "sets in a dict": dict[str, list[set[Literal[1, 2]]]],
    "path": pathlib.Path,
    "bytes": bytes,
    "uuid4": pydantic.UUID4,
    "secret": pydantic.SecretStr,
    "keys from a list": dict[Colour, bool],
    "uuid keys": dict[uuid.UUID, bool],
    "date keys": dict[datetime.date, bool],
    "short keys": dict[Annotated[str, Field(max_length=3)], bool],
    "decimal": decimal.Decimal,
    "fraction": fractions.Fraction,
    "address": pydantic.IPvAnyAddress,
    "base64": pydantic.Base64Bytes,
    "date": datetime.date | None,
    "short text": Annotated[str, Field(min_length=2, max_length=4)],
    "text or number": str | Annotated[int, Field(ge=5)],
    "text or list": str | list[bool],
    "look-alikes": Literal["1", 2, "null", True],
    "tagged union": Annotated[Leaf | Branch, Field(discriminator="kind")],
}
MODELS = {f"pydantic {name}": pydantic.create_model("M", x=(t, ...)) for name, t in _TYPES.items()}
# Written by `z.toJSONSchema`, by zod-to-json-schema for zod 3, and by an older pydantic.
_WRITTEN = json.loads(pathlib.Path(__file__).with_name("written_schemas.json").read_text())
SCHEMAS = {name: model.model_json_schema() for name, model in MODELS.items()} | _WRITTEN
