"""What an answer must match, as a backend takes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ayaserver.api import limits
from ayaserver.api.prepare.schemas import schema_text
from ayaserver.api.refusals import invalid_schema, unsupported
from ayaserver.api.request import Constraint, Request
from ayaserver.grammars import lark


@dataclass(frozen=True, kw_only=True)
class Grammar:
    """A schema's text, or Lark, or neither if the answer is free."""

    field: str = "response_format"  # what a refusal of it names
    json_schema: str | None = None
    lark: str | None = None


def grammar_for(request: Request) -> Grammar:
    if not request.constraints:
        return Grammar()
    grammar, *others = map(_grammar, request.constraints)
    if others:
        problem = f"it cannot be used with '{grammar.field}'. Send one of them"
        raise invalid_schema(others[0].field, problem)
    end = "its JSON ends" if grammar.json_schema else "the match ends"
    require_free_ending(request, f"With '{grammar.field}', the answer ends where {end}.")
    return grammar


def require_free_ending(request: Request, reason: str) -> None:
    """A grammar decides where the answer ends, so nothing else may."""
    if request.ignore_eos or request.min_tokens:
        raise unsupported("ignore_eos" if request.ignore_eos else "min_tokens", reason)


def _grammar(constraint: Constraint) -> Grammar:
    field = constraint.field
    if constraint.schema is not None:
        return Grammar(field=field, json_schema=schema_text(constraint.schema, field))
    if constraint.regex is not None:
        _check_size(field, [constraint.regex])
        if constraint.regex.replace("\\\\", "").endswith("\\"):  # llguidance would drop it
            raise invalid_schema(field, "it ends in a backslash that escapes nothing")
        return Grammar(field=field, lark=f"start: {lark.regex(constraint.regex)}")
    _check_size(field, constraint.choices)
    choices = " | ".join(map(lark.literal, constraint.choices))
    return Grammar(field=field, lark=f"start: CHOICE\nCHOICE: {choices}")


def _check_size(field: str, texts: Sequence[str]) -> None:
    if (size := len("|".join(texts).encode())) > limits.SCHEMA_BYTES:
        raise invalid_schema(field, f"it has {size} bytes, and the limit is {limits.SCHEMA_BYTES}")
