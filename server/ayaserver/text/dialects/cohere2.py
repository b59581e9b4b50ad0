"""The calls of Command R7B and Command A: a JSON list between action markers."""

from ayaserver.text.dialects.dialect import Dialect
from ayaserver.text.dialects.json_call import JsonCall

COHERE2 = Dialect(
    name="cohere2",
    recognises=lambda source: "<|START_ACTION|>" in source,
    opening="<|START_ACTION|>",
    closing="<|END_ACTION|>",
    before="<|START_ACTION|>[\n    ",
    call=JsonCall('{"tool_call_id": NUMBER, "tool_name": NAME, "parameters": ARGUMENTS}'),
    between=",\n    ",
    after="\n]<|END_ACTION|>",
    needs_tool_list=True,
)
