"""From a request for a response to the internal one."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from ayaserver.api.openai.blocks import require_one_answer
from ayaserver.api.openai.fields import read_fields
from ayaserver.api.openai.messages import tool_definition
from ayaserver.api.openai.responses.body import (
    AllowedTools,
    FunctionChoice,
    ObjectFormat,
    ResponseBody,
    SchemaFormat,
)
from ayaserver.api.openai.responses.items import read_items, with_types
from ayaserver.api.openai.responses.writer import ResponseWriter
from ayaserver.api.openai.structured import ANY_OBJECT
from ayaserver.api.openai.templated import require_an_answer, templated_request
from ayaserver.api.openai.writer import error_body
from ayaserver.api.refusals import invalid
from ayaserver.api.request import Constraint, FieldNames, Message, Request, Tools
from ayaserver.api.wire import MakeWriter, WireFormat

_NAMES = FieldNames(
    input="input",
    max_tokens="max_output_tokens",
    tool_name="tools[{}].name",
    reasoning_effort="reasoning.effort",
)
_LOGPROBS = "message.output_text.logprobs"  # all that can be included
_SEND_ALL = "This server stores nothing: send the whole conversation in 'input'"
_ONLY_TEXT = 'This model reads only parts such as {"type": "input_text", "text": "Hello"}.'
_INSTEAD = {
    "previous_response_id": f"{_SEND_ALL}, and leave 'previous_response_id' unset in the client.",
    "conversation": f"{_SEND_ALL}, and leave 'conversation' unset in the client.",
    "prompt": "This server stores no prompts: send its text in 'instructions'.",
    "background": "This server stores nothing: set 'background' to false, and wait or stream.",
    "messages": "Use 'input'.",
    "system": "Use 'instructions'.",
    "logprobs": f"Add '{_LOGPROBS}' to 'include'.",
    "input.type": (
        f"{_SEND_ALL}, as message, reasoning, function_call and function_call_output items. "
        "With 'store' set to false, clients do so in place of references."
    ),
    "input.role": "Use system, developer, user or assistant, or a function_call_output item.",
    **{f"input.{parts}.type": _ONLY_TEXT for parts in ("content", "output", "summary")},
    "tools.type": "This server runs no tools: give the client only tools of the type 'function'.",
    **dict.fromkeys(
        ("tool_choice", "tool_choice.type"),
        'Use none, auto, required, allowed_tools or {"type": "function", "name": ...}.',
    ),
    "text.format.type": "Use text, json_object or json_schema.",
    "truncation": "Use auto or disabled.",
}


def _read(given: dict[str, Any]) -> tuple[Request, MakeWriter]:
    left_out: list[str] = []
    given = given | {"input": with_types(given.get("input"), left_out)}
    body, unknown = read_fields(ResponseBody, given, _INSTEAD, left_out)
    require_one_answer(body)
    body.max_tokens = body.max_output_tokens or body.max_tokens
    body.reasoning_effort = body.reasoning.effort or body.reasoning_effort
    if body.truncation == "auto" and body.truncate_prompt_tokens is None:
        body.truncate_prompt_tokens = -1
    messages = read_items(body.input)
    if body.instructions:
        messages.insert(0, Message(place="instructions", role="system", text=body.instructions))
    unknown += ["include"] if set(body.include) - {_LOGPROBS} else []
    request = templated_request(body, messages, _tools(body), _NAMES, unknown)
    require_an_answer(request)
    scored = body.top_logprobs or _LOGPROBS in body.include
    request = replace(
        request,
        constraints=[*_constraints(body), *request.constraints],
        logprobs=body.top_logprobs if scored else None,
        reasoning_apart=True,
    )
    return request, partial(ResponseWriter, body)


def _tools(body: ResponseBody) -> Tools:
    definitions = [
        tool_definition(t.name, t.description, t.parameters, t.strict, f"tools[{i}].parameters")
        for i, t in enumerate(body.tools)
    ]
    choice = body.tool_choice
    if isinstance(choice, FunctionChoice):
        return Tools(definitions=definitions, choice="required", named=choice.name, parallel=False)
    if isinstance(choice, AllowedTools):
        allowed = {tool.name for tool in choice.tools}
        if missing := allowed - {tool.name for tool in body.tools}:
            raise invalid("tool_choice", f"none of 'tools' is named {min(missing)!r}")
        definitions = [each for each in definitions if each["function"]["name"] in allowed]
        choice = choice.mode
    return Tools(definitions=definitions, choice=choice, parallel=body.parallel_tool_calls)


def _constraints(body: ResponseBody) -> list[Constraint]:
    form = body.text.format
    if isinstance(form, SchemaFormat):
        return [Constraint("text.format", form.schema, description=form.description or "")]
    return [Constraint("text.format", ANY_OBJECT)] if isinstance(form, ObjectFormat) else []


RESPONSES = WireFormat(id_prefix="resp", read=_read, error_body=error_body)
