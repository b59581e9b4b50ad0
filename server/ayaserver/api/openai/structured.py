"""Reads `response_format`, and vLLM's structured outputs."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ayaserver.api.body import BodyError, parse_body
from ayaserver.api.refusals import invalid_schema, unsupported
from ayaserver.api.request import Constraint
from ayaserver.errors import RequestError

ANY_OBJECT = {"type": "object"}
_NOT_BUILT = {
    "grammar": "Use 'json', 'regex' or 'choice'.",
    "structural_tag": "Use 'tools'.",
    "whitespace_pattern": "JSON is written with one space after each comma and colon.",
    "disable_additional_properties": "Set 'additionalProperties' to false in the schema.",
}


class JsonSchema(Struct, forbid_unknown_fields=True):
    schema: dict[str, Any]
    name: str = ""
    description: str = ""
    strict: bool = True  # a schema is always enforced


class ResponseFormat(Struct, forbid_unknown_fields=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def constraints(self) -> Iterator[Constraint]:
        if (self.type == "json_schema") != (self.json_schema is not None):
            problem = "'json_schema' must be given if, and only if, 'type' is 'json_schema'"
            raise invalid_schema("response_format", problem)
        if self.type != "text":
            given = self.json_schema or JsonSchema(ANY_OBJECT)
            yield Constraint("response_format", given.schema, description=given.description)


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    json: str | dict[str, Any] | None = None
    regex: str | None = None
    choice: Annotated[list[str], Meta(min_length=1)] | None = None
    json_object: bool = False
    disable_any_whitespace: bool = True  # there is never any, so false is reported
    # The rest of vLLM's, which are refused unless they ask for nothing.
    grammar: str = ""
    structural_tag: str = ""
    whitespace_pattern: str = ""
    disable_additional_properties: bool = False

    def constraints(self, prefix: str) -> Iterator[Constraint]:
        """`prefix` is what the body has before each field's name."""
        for name, instead in _NOT_BUILT.items():
            if getattr(self, name):
                raise unsupported(prefix + name, instead)
        if self.json is not None:
            yield Constraint(f"{prefix}json", schema=_parsed(self.json, f"{prefix}json"))
        if self.json_object:
            yield Constraint(f"{prefix}json_object", schema=ANY_OBJECT)
        if self.regex is not None:
            yield Constraint(f"{prefix}regex", regex=self.regex)
        if self.choice is not None:
            yield Constraint(f"{prefix}choice", choices=self.choice)

    def without_effect(self) -> list[str]:
        """Clients send these unasked, as their defaults, so they are reported and not refused."""
        if (self.json, self.regex, self.choice) == (None,) * 3 and not self.json_object:
            return ["structured_outputs"]
        return [] if self.disable_any_whitespace else ["structured_outputs.disable_any_whitespace"]


def _parsed(schema: str | dict[str, Any], field: str) -> dict[str, Any]:
    if isinstance(schema, dict):
        return schema
    try:
        return parse_body(schema.encode())
    except RequestError as error:
        reason = "It is no JSON object"
        if isinstance(error, BodyError) and "{" in schema:
            reason = f"It {error.problem}"
        raise invalid_schema(field, f"the text is not a JSON schema. {reason}") from None
