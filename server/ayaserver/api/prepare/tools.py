"""What a chat's tools mean for its prompt, its grammar and its answer."""

import json
from typing import Any

from ayaserver.api import limits
from ayaserver.api.prepare.constraints import Grammar, require_free_ending
from ayaserver.api.prepare.schemas import Named, schema_text
from ayaserver.api.refusals import invalid, invalid_schema
from ayaserver.api.request import Chat, FieldNames, Request, Tools
from ayaserver.text.calls import Calling
from ayaserver.text.dialects.dialect import Dialect, Tool
from ayaserver.text.schemas.rewrite import KeywordError
from ayaserver.text.schemas.sets import has_sets
from ayaserver.text.schemas.walk import Schema

_NO_PARAMETERS = {"type": "object", "properties": {}}
# Keywords that neither ask for more properties than `properties` has, nor say what they may be.
_PLAIN = {"type", "properties", "required", "title", "description", "$defs", "$schema"}
_RULE_LETTERS = 8 * limits.TOOL_SCHEMA_BYTES  # in XML, each argument copies what it refers to


def offered_tools(tools: Tools, names: FieldNames) -> list[dict[str, Any]]:
    """Check the tools, and return those for the prompt. Their keys keep their order."""
    seen: set[str] = set()
    for index, tool in enumerate(tools.definitions):
        if (name := tool["function"]["name"]) in seen:
            raise invalid(names.tool_name.format(index), f"another tool is named {name!r} too")
        seen.add(name)
    if tools.named and tools.named not in seen:
        raise invalid("tool_choice", f"none of 'tools' is named {tools.named!r}")
    if tools.choice == "required" and not seen:
        raise invalid("tool_choice", "it requires a call, but there are no 'tools'")
    return list(map(_filled_in, tools.definitions)) if tools.may_call else []


def calling_for(request: Request, chat: Chat, asked: Grammar, dialect: Dialect) -> Calling | None:
    """A grammar holds a call that is required, is `strict`, or stands in for a JSON answer."""
    tools, must_call = chat.tools, chat.tools.choice == "required"
    if asked.lark and must_call:
        raise invalid("tool_choice", f"it requires a call, which '{asked.field}' bars")
    if asked.lark:  # a choice or a regular expression leaves no room for a call
        return None
    by_name = {}
    for function in (_filled_in(tool)["function"] for tool in tools.definitions):
        if tools.named in (None, function["name"]):
            strict = function.get("strict") and not request.score_labels
            schema, enforced = (
                function["parameters"],
                bool(must_call or asked.json_schema or strict),
            )
            by_name[function["name"]] = Tool(schema, enforced, enforced and has_sets(schema))
    if exact := any(tool.enforced for tool in by_name.values()):
        cause = "this 'tool_choice'" if must_call or asked.json_schema else "a 'strict' tool"
        require_free_ending(request, f"With {cause}, the answer ends with its last call.")
    return Calling(
        dialect=dialect,
        tools=by_name,
        one_call=not tools.parallel,
        exact=exact,
        in_pieces=exact and request.stream,
    )


def tool_rules(calling: Calling, may_decline: bool) -> tuple[list[str], dict[str, Named]]:
    """Lark for `tool0`, `tool1` and so on, and the schema behind each of these."""
    texts = {
        name: schema_text(tool.schema, "tools", name) if tool.enforced else "{}"
        for name, tool in calling.tools.items()
    }
    size = sum(len(text.encode()) for text in texts.values())
    if size > limits.TOOL_SCHEMA_BYTES:
        problem = f"the schemas have {size} bytes, and the limit is {limits.TOOL_SCHEMA_BYTES}"
        raise invalid_schema("tools", problem)
    if may_decline:
        texts = dict.fromkeys(calling.dialect.no_call, "{}") | texts
    rules, schemas, letters = [], {}, 0
    for number, (name, text) in enumerate(texts.items()):
        named = schemas[f"tool{number}"] = Named("tools", _as_arguments(json.loads(text)), name)
        try:
            for rule in calling.dialect.call.rules(f"tool{number}", name, named.schema):
                rules.append(rule)
                if (letters := letters + len(rule)) > _RULE_LETTERS:
                    raise KeywordError("", "$ref", "Too many arguments refer to large definitions")
        except KeywordError as error:
            raise named.refusal(str(error)) from None
    return rules, schemas


def _as_arguments(schema: Schema) -> Schema:
    """JSON schemas allow unlisted properties by default, but a function would fail on them."""
    listed = schema.get("properties")
    closed = listed is not None and set(schema.get("required", ())) <= set(listed)
    if closed and set(schema) <= _PLAIN:
        schema = schema | {"additionalProperties": False}
    return schema | {"type": "object"}


def _filled_in(tool: dict[str, Any]) -> dict[str, Any]:
    function = {key: value for key, value in tool["function"].items() if value is not None}
    parameters = dict(function.get("parameters") or _NO_PARAMETERS)
    if parameters.get("required", ()) is None:
        del parameters["required"]
    if parameters.get("properties", ()) is None:
        parameters["properties"] = {}
    function["parameters"] = parameters
    return tool | {"function": function}
