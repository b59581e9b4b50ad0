"""A small chat template and tokenizer for each dialect of tool calls, and a chat with tools."""

import functools
import json
import re

from tests.support.checkpoints import CHAT_TEMPLATE, make_tokenizer

_TOOLS = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
_DOCUMENTS = "{% for document in documents or [] %}{{ document | tojson }}{% endfor %}"


def _template(head, call):
    return (
        "{{ bos_token }}{{ mood | default('') | tojson }}" + head + "{% for turn in messages %}"
        "<|START_OF_TURN_TOKEN|>{{ turn.role }}{{ turn.tool_call_id }}: {{ turn.content }}"
        "{% for call in turn.tool_calls or [] %}" + call + "{% endfor %}{{ eos_token }}"
        "{% endfor %}<|START_OF_TURN_TOKEN|>{% if enable_thinking %}<think>\n{% endif %}"
        "{# </think> #}"
    )


_CALL = "{{ call.function | tojson }}"
TEMPLATES = {
    "hermes": _template(_TOOLS + _DOCUMENTS, f"<tool_call>{_CALL}</tool_call>"),
    "qwen_xml": _template(_TOOLS, f"<tool_call><function=><parameter=>{_CALL}</tool_call>"),
    "cohere2": _template(_TOOLS + _DOCUMENTS, f"<|START_ACTION|>{_CALL}<|END_ACTION|>"),
    "llama": _template(_TOOLS, f"<|python_tag|>{_CALL}"),
    "mistral": _template(_TOOLS, f"[TOOL_CALLS]{_CALL}{{{{ call.id }}}}"),
    "command_r": {
        "default": CHAT_TEMPLATE,
        "tool_use": _template("Write Action: with tool_name and properties." + _TOOLS, _CALL),
        "rag": _template("Cite." + _DOCUMENTS, ""),
    },
    "described": CHAT_TEMPLATE,
}


def with_template(template):
    """The tiny tokenizer, with the template's markers. As in real ones, only some are special."""
    pretrained = make_tokenizer()
    pattern = r"<\|\w+\|>|\[/?[A-Z_]{4,}\]|</?(?:tool_call|tool_response|think)>"
    markers = sorted(set(re.findall(pattern, str(template))) - set(pretrained.get_vocab()))
    special = [name for name in markers if name.startswith("[") or name == "<|python_tag|>"]
    pretrained.add_tokens(special, special_tokens=True)
    pretrained.add_tokens([name for name in markers if name not in special])
    pretrained.chat_template = template
    return pretrained


@functools.cache
def speaking(dialect):
    return with_template(TEMPLATES[dialect])


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": f"Gives the {name}.", "parameters": parameters}
    return {"type": "function", "function": function}


WEATHER = tool(
    "weather", city={"type": "string", "enum": ["Paris", "東京"], "description": "Where"}
)
TIME = tool("time")
QUESTION = [{"role": "user", "content": "Is it raining?"}]


def round_trip(as_text=True, call_id="abcDEF123", city="東京", result="Rain"):
    """Clients send a call's arguments as text, and transformers takes them as an object."""
    arguments = json.dumps({"city": city}) if as_text else {"city": city}
    function = {"name": "weather", "arguments": arguments}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        *QUESTION,
        {"role": "assistant", "content": None if as_text else "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]
