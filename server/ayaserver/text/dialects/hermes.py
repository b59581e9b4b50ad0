"""Qwen's and Granite's calls, first used by Hermes: one JSON object in each pair of tags."""

from ayaserver.text.dialects.dialect import Dialect
from ayaserver.text.dialects.json_call import JsonCall

_NOT_JSON = ("<function=", "<arg_key>")  # other families put XML between the same tags

HERMES = Dialect(
    name="hermes",
    recognises=lambda source: "<tool_call>" in source and not any(s in source for s in _NOT_JSON),
    opening="<tool_call>",
    closing="</tool_call>",
    before="<tool_call>\n",
    call=JsonCall('{"name": NAME, "arguments": ARGUMENTS}'),
    between="\n</tool_call>\n<tool_call>\n",
    after="\n</tool_call>",
)
