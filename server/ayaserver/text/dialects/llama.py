"""Llama 3's calls: the whole answer is one JSON object, perhaps after a tag."""

from ayaserver.text.dialects.dialect import Dialect
from ayaserver.text.dialects.json_call import JsonCall

LLAMA = Dialect(
    name="llama",
    recognises=lambda source: "ipython" in source or "<|python_tag|>" in source,
    opening="<|python_tag|>",
    bare=True,
    before="<|python_tag|>",
    call=JsonCall('{"name": NAME, "parameters": ARGUMENTS}'),
    between=None,  # its template refuses a history with more
    after="",
)
