"""What a chat's tools mean for its prompt, its grammar and its answer."""

import dataclasses
import json
from typing import Any

from ayaserver.api import limits
from ayaserver.api.prepare.constraints import Grammar, require_free_ending
from ayaserver.api.prepare.schemas import schema_text
from ayaserver.api.refusals import invalid, invalid_schema
from ayaserver.api.request import Chat, FieldNames, Request, Tools
from ayaserver.text.answer import Form
from ayaserver.text.dialects import Dialect
from ayaserver.text.dialects.grammar import calls_grammar
from ayaserver.text.tokenizer import Tokenizer

_NO_PARAMETERS = {"type": "object", "properties": {}}
_LAST_TOKENS = 32  # enough to spell a think marker, and the line breaks after it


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


def with_calls(grammar: Grammar, request: Request, chat: Chat, tokenizer: Tokenizer) -> Grammar:
    """A call that is not optional gets a grammar. So does one that stands in for a JSON answer."""
    tools, must_call = chat.tools, chat.tools.choice == "required"
    if not (tools.may_call and (must_call or grammar.json_schema)):
        return grammar
    require_free_ending(request, "With this 'tool_choice', the answer ends with its last call.")
    if grammar.lark:
        raise invalid("tool_choice", f"it requires a call, which '{grammar.field}' bars")
    texts = {name: schema_text(each, "tools", name) for name, each in _callable(tools).items()}
    size = sum(len(text.encode()) for text in texts.values())
    if size > limits.TOOL_SCHEMA_BYTES:
        problem = f"the schemas have {size} bytes, and the limit is {limits.TOOL_SCHEMA_BYTES}"
        raise invalid_schema("tools", problem)
    schemas = {name: json.loads(text) for name, text in texts.items()}
    or_answer = None if must_call else json.loads(grammar.json_schema or "")
    lark = calls_grammar(
        _dialect(chat, tokenizer), schemas, tokenizer.added_ids, not tools.parallel, or_answer
    )
    return Grammar(field="tools", lark=lark)


def without_effect(tools: Tools, grammar: Grammar) -> list[str]:
    """Libraries send `strict` unasked, so these are reported and not refused."""
    if not tools.may_call or grammar.field == "tools":
        return []
    if grammar.lark:  # a choice or a regular expression leaves no room for a call
        return ["tools"]
    strict = any(tool["function"].get("strict") for tool in tools.definitions)
    return ["tools.function.strict"] if strict else []


def answer_form(
    chat: Chat, prompt: list[int], grammar: Grammar, tokenizer: Tokenizer
) -> Form | None:
    """How to read the answer, or nothing if all of it is text."""
    is_json = grammar.json_schema or grammar.field == "tools"
    markers = () if is_json else tokenizer.think_markers
    if not (markers or chat.tools.may_call):
        return None
    ending = b"".join(map(tokenizer.vocabulary.piece, prompt[-_LAST_TOKENS:])).rstrip()
    opened = bool(markers) and ending.endswith(markers[0].encode())
    dialect = _dialect(chat, tokenizer) if chat.tools.may_call else None
    if dialect and is_json:  # the grammar writes the opening, so what lacks it is a JSON answer
        dialect = dataclasses.replace(dialect, bare=False)
    names = markers + (dialect.markers if dialect else ())
    return Form(
        dialect=dialect,
        tools=frozenset(_callable(chat.tools)),
        one_call=not chat.tools.parallel,
        think_markers=markers,
        starts_thinking=opened and not grammar.lark,
        marker_ids=frozenset(tokenizer.added_ids[n] for n in names if n in tokenizer.added_ids),
    )


def _dialect(chat: Chat, tokenizer: Tokenizer) -> Dialect:
    return tokenizer.chat.choose(tools=True, documents=bool(chat.documents)).dialect


def _callable(tools: Tools) -> dict[str, dict[str, Any]]:
    """The schema of each tool that the model may call, by name."""
    functions = (_filled_in(tool)["function"] for tool in tools.definitions)
    schemas = {function["name"]: function["parameters"] for function in functions}
    return {tools.named: schemas[tools.named]} if tools.named else schemas


def _filled_in(tool: dict[str, Any]) -> dict[str, Any]:
    function = {key: value for key, value in tool["function"].items() if value is not None}
    parameters = dict(function.get("parameters") or _NO_PARAMETERS)
    if parameters.get("required", ()) is None:
        del parameters["required"]
    if parameters.get("properties", ()) is None:
        parameters["properties"] = {}
    function["parameters"] = parameters
    return tool | {"function": function}
