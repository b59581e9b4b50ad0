"""What an answer must look like: `response_format`, or one of vLLM's structured outputs."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ayaserver.api import limits
from ayaserver.api.fields import unsupported
from ayaserver.api.http.body import parse_body
from ayaserver.api.requests import GenerationRequest, StructuredOutputs
from ayaserver.api.schemas import ANY_OBJECT, invalid_schema, schema_of, schema_text
from ayaserver.contract import Sampling
from ayaserver.errors import RequestError
from ayaserver.grammars import lark

_NOT_BUILT = {
    "grammar": "Use 'json', 'regex' or 'choice'.",
    "structural_tag": "Use 'tools'.",
    "whitespace_pattern": "JSON is written with one space after each comma and colon.",
    "disable_additional_properties": "Set 'additionalProperties' to false in the schema.",
}


def constrained(sampling: Sampling, request: GenerationRequest) -> Sampling:
    asked = list(_asked(request))
    if not asked:
        return sampling
    (field, schema, grammar), *others = asked
    if others:
        raise invalid_schema(others[0][0], f"it cannot be used with '{field}'. Send one of them")
    for name in ("ignore_eos", "min_tokens"):
        if getattr(request, name):
            end = "its JSON ends" if schema else "the match ends"
            raise unsupported(name, f"With '{field}', the answer ends where {end}.")
    return replace(sampling, json_schema=schema, grammar=grammar, grammar_field=field)


def without_effect(request: GenerationRequest) -> list[str]:
    """Clients send these unasked, as their defaults, so they are reported and not refused."""
    if (outputs := request.structured_outputs) is None:
        return []
    if (outputs.json, outputs.regex, outputs.choice) == (None,) * 3 and not outputs.json_object:
        return ["structured_outputs"]
    return [] if outputs.disable_any_whitespace else ["structured_outputs.disable_any_whitespace"]


def _asked(request: GenerationRequest) -> Iterator[tuple[str, str | None, str | None]]:
    """Each constraint's field, and its schema or else its grammar."""
    if schema := schema_of(request.response_format):
        yield "response_format", schema, None
    regex, choice = request.guided_regex or None, request.guided_choice or None
    yield from _structured(StructuredOutputs(request.guided_json, regex, choice), "guided_")
    if (outputs := request.structured_outputs) is not None:
        for name, instead in _NOT_BUILT.items():
            if getattr(outputs, name):
                raise unsupported(f"structured_outputs.{name}", instead)
        yield from _structured(outputs, "structured_outputs.")


def _structured(
    outputs: StructuredOutputs, prefix: str
) -> Iterator[tuple[str, str | None, str | None]]:
    if outputs.json is not None:
        field = f"{prefix}json"
        yield field, schema_text(_parsed(outputs.json, field), field), None
    if outputs.json_object:
        yield f"{prefix}json_object", ANY_OBJECT, None
    if outputs.regex is not None:
        _check_size(field := f"{prefix}regex", [outputs.regex])
        if outputs.regex.replace("\\\\", "").endswith("\\"):  # llguidance would drop it
            raise invalid_schema(field, "it ends in a backslash that escapes nothing")
        yield field, None, f"start: {lark.regex(outputs.regex)}"
    if outputs.choice is not None:
        _check_size(field := f"{prefix}choice", outputs.choice)
        yield field, None, "start: CHOICE\nCHOICE: " + " | ".join(map(lark.literal, outputs.choice))


def _parsed(schema: str | dict[str, Any], field: str) -> dict[str, Any]:
    if isinstance(schema, dict):
        return schema
    try:
        return parse_body(schema.encode())
    except RequestError as error:
        reason = str(error).replace("The body", "It") if "{" in schema else "It is no JSON object"
        raise invalid_schema(field, f"the text is not a JSON schema. {reason}") from None


def _check_size(field: str, texts: list[str]) -> None:
    if (size := len("|".join(texts).encode())) > limits.SCHEMA_BYTES:
        raise invalid_schema(field, f"it has {size} bytes, and the limit is {limits.SCHEMA_BYTES}")
