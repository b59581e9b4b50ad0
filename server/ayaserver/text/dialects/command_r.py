"""Command R's calls: `Action:`, and a JSON list in a code fence."""

from dataclasses import replace
from typing import Any

from ayaserver.text.conversation import Conversation, TemplateMessage
from ayaserver.text.dialects.dialect import Dialect
from ayaserver.text.dialects.json_call import JsonCall

_PYTHON_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "List",
    "object": "Dict",
}


def _fit(conversation: Conversation, source: str) -> Conversation:
    """The first of these templates reads neither JSON schemas nor calls and results."""
    reshape = _with_gaps_filled if "properties" in source else _as_definitions
    tools = [reshape(tool["function"]) for tool in conversation.tools]
    messages = (
        conversation.messages if "tool_calls" in source else map(_as_text, conversation.messages)
    )
    return replace(conversation, messages=list(messages), tools=tools)


def _properties(function: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The template fails on a parameter that has no description."""
    return {
        name: {"description": ""} | (schema if isinstance(schema, dict) else {})
        for name, schema in function["parameters"].get("properties", {}).items()
    }


def _with_gaps_filled(function: dict[str, Any]) -> dict[str, Any]:
    properties = {name: _with_value_type(each) for name, each in _properties(function).items()}
    parameters = function["parameters"] | {"properties": properties}
    return {"type": "function", "function": function | {"parameters": parameters}}


def _with_value_type(schema: Any) -> Any:
    """It also fails on an object that does not say what its values are."""
    if not isinstance(schema, dict):
        return schema
    if isinstance(schema.get("type"), list) and "object" in schema["type"]:
        schema = schema | {"type": "object"}
    return schema | {"additionalProperties": _with_value_type(schema.get("additionalProperties"))}


def _as_definitions(function: dict[str, Any]) -> dict[str, Any]:
    required = set(function["parameters"].get("required", ()))
    definitions = {
        name: {
            "description": schema["description"],
            "type": _PYTHON_TYPES.get(str(schema.get("type")), "Any"),
            "required": name in required,
        }
        for name, schema in _properties(function).items()
    }
    return {
        "name": function["name"],
        "description": function.get("description", ""),
        "parameter_definitions": definitions,
    }


def _as_text(message: TemplateMessage) -> TemplateMessage:
    if message["role"] == "tool":
        return {"role": "system", "content": f"<results>\n{message['content']}\n</results>"}
    if "tool_calls" in message:
        text = f"{message['content']}\n{COMMAND_R.write(message['tool_calls'])}"
        return {"role": "assistant", "content": text.lstrip()}
    return message


COMMAND_R = Dialect(
    name="command_r",
    recognises=lambda source: "Action:" in source and "tool_name" in source,
    opening="Action:",
    no_call=("directly-answer", "directly_answer"),
    before="Action: ```json\n[\n    ",
    call=JsonCall('{\n        "tool_name": NAME,\n        "parameters": ARGUMENTS\n    }'),
    between=",\n    ",
    after="\n]\n```",
    fit=_fit,
)
