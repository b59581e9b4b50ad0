"""What a chat's `tools` and `tool_choice` mean for its prompt, its grammar and its answer."""

import dataclasses
import json
from typing import Any

from msgspec.structs import replace

from ayaserver.api import limits
from ayaserver.api.fields import convert, unsupported
from ayaserver.api.requests import ChatRequest, NamedChoice, Tools
from ayaserver.api.schemas import invalid_schema, schema_text
from ayaserver.contract import Sampling
from ayaserver.errors import RequestError
from ayaserver.text.answer import Form
from ayaserver.text.dialects import Dialect
from ayaserver.text.dialects.grammar import calls_grammar
from ayaserver.text.tokenizer import Tokenizer

_NO_PARAMETERS = {"type": "object", "properties": {}}
_LAST_TOKENS = 32  # enough to spell a think marker, and the line breaks after it


def offered_tools(request: ChatRequest) -> list[dict[str, Any]]:
    """Check the tools, and return those for the prompt. Their keys keep their order."""
    names: set[str] = set()
    for index, tool in enumerate(convert({"tools": request.tools}, Tools).tools):
        if (name := tool.function.name) in names:
            raise _invalid(f"tools[{index}].function.name", f"another tool is named {name!r} too")
        names.add(name)
    choice = request.tool_choice
    if choice == "required" and not names:
        raise _invalid("tool_choice", "it requires a call, but there are no 'tools'")
    if isinstance(choice, NamedChoice) and choice.function.name not in names:
        raise _invalid("tool_choice", f"none of 'tools' is named {choice.function.name!r}")
    return [] if choice == "none" else list(map(_filled_in, request.tools))


def may_call(request: ChatRequest) -> bool:
    return bool(request.tools) and request.tool_choice != "none"


def _must_call(request: ChatRequest) -> bool:
    return request.tool_choice not in ("auto", "none")


def with_call_grammar(sampling: Sampling, request: ChatRequest, tokenizer: Tokenizer) -> Sampling:
    """A call that is not optional gets a grammar. So does one that stands in for a JSON answer."""
    if not (may_call(request) and (_must_call(request) or sampling.json_schema)):
        return sampling
    for name in ("ignore_eos", "min_tokens"):
        if getattr(request, name):
            raise unsupported(name, "With this 'tool_choice', the answer ends with its last call.")
    if sampling.grammar:
        raise _invalid("tool_choice", f"it requires a call, which '{sampling.grammar_field}' bars")
    texts = {name: schema_text(schema, "tools") for name, schema in _callable(request).items()}
    size = sum(len(text.encode()) for text in texts.values())
    if size > limits.TOOL_SCHEMA_BYTES:
        problem = f"the schemas have {size} bytes, and the limit is {limits.TOOL_SCHEMA_BYTES}"
        raise invalid_schema("tools", problem)
    schemas = {name: json.loads(text) for name, text in texts.items()}
    or_answer = None if _must_call(request) else json.loads(sampling.json_schema or "")
    grammar = calls_grammar(
        _dialect(request, tokenizer), schemas, tokenizer.added_ids, _one_call(request), or_answer
    )
    return replace(sampling, json_schema=None, grammar=grammar, grammar_field="tools")


def without_effect(request: ChatRequest, sampling: Sampling) -> list[str]:
    """Libraries send `strict` unasked, so these are reported and not refused."""
    if not may_call(request) or sampling.grammar_field == "tools":
        return []
    if sampling.grammar:  # a choice or a regular expression leaves no room for a call
        return ["tools"]
    strict = any(tool["function"].get("strict") for tool in request.tools)
    return ["tools.function.strict"] if strict else []


def answer_form(
    request: ChatRequest, prompt: list[int], sampling: Sampling, tokenizer: Tokenizer
) -> Form | None:
    """How to read the answer, or nothing if all of it is text."""
    is_json = sampling.json_schema or sampling.grammar_field == "tools"
    markers = () if is_json else tokenizer.think_markers
    if not (markers or may_call(request)):
        return None
    ending = b"".join(map(tokenizer.vocabulary.piece, prompt[-_LAST_TOKENS:])).rstrip()
    opened = bool(markers) and ending.endswith(markers[0].encode())
    dialect = _dialect(request, tokenizer) if may_call(request) else None
    if dialect and is_json:  # the grammar writes the opening, so what lacks it is a JSON answer
        dialect = dataclasses.replace(dialect, bare=False)
    names = markers + (dialect.markers if dialect else ())
    return Form(
        dialect=dialect,
        tools=frozenset(_callable(request)),
        one_call=_one_call(request),
        think_markers=markers,
        starts_thinking=opened and not sampling.grammar,
        marker_ids=frozenset(tokenizer.added_ids[n] for n in names if n in tokenizer.added_ids),
    )


def _one_call(request: ChatRequest) -> bool:
    return not request.parallel_tool_calls or isinstance(request.tool_choice, NamedChoice)


def _dialect(request: ChatRequest, tokenizer: Tokenizer) -> Dialect:
    return tokenizer.chat.choose(tools=True, documents=bool(request.documents)).dialect


def _callable(request: ChatRequest) -> dict[str, dict[str, Any]]:
    """The schema of each tool that the model may call, by name."""
    functions = (_filled_in(tool)["function"] for tool in request.tools)
    schemas = {function["name"]: function["parameters"] for function in functions}
    if isinstance(choice := request.tool_choice, NamedChoice):
        return {choice.function.name: schemas[choice.function.name]}
    return schemas


def _filled_in(tool: dict[str, Any]) -> dict[str, Any]:
    function = {key: value for key, value in tool["function"].items() if value is not None}
    function["parameters"] = function.get("parameters") or _NO_PARAMETERS
    return tool | {"function": function}


def _invalid(name: str, problem: str) -> RequestError:
    return RequestError(f"Invalid '{name}': {problem}.", param=name, code="invalid_value")
