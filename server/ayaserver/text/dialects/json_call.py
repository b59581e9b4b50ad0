"""A call as one JSON object, which holds the tool's name and its arguments."""

import re
from collections.abc import Generator, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from ayaserver.grammars import lark
from ayaserver.text.dialects.dialect import Send, Tool, as_json
from ayaserver.text.scanner import Scanner
from ayaserver.text.schemas.walk import Schema

_PLACEHOLDER = re.compile("(NAME|ARGUMENTS|NUMBER)")


class JsonCall:
    start = "{"

    def __init__(self, layout: str) -> None:
        """`layout` has the placeholders, of which ARGUMENTS comes last."""
        self._layout = layout
        self._before_arguments = layout.partition("NAME")[2].partition("ARGUMENTS")[0]

    def write(self, number: int, name: str, arguments: dict[str, Any]) -> str:
        values = {"NAME": name, "ARGUMENTS": arguments, "NUMBER": str(number)}
        return _PLACEHOLDER.sub(lambda found: as_json(values[found[0]]), self._layout)

    def read(
        self, scanner: Scanner, tools: Mapping[str, Tool], exact: bool, send: Send
    ) -> Generator[None, None, bool]:
        if not exact:
            pieces: list[str] = []
            yield from scanner.json_object(pieces.append)
            name, arguments = _parse("".join(pieces))
            send(name, arguments)
            return bool(name)
        head = yield from scanner.before(self._before_arguments)
        if head is None:
            return False
        name, _ = _parse(head + "}")
        yield from scanner.json_object(partial(send, name))
        yield from scanner.spaces()
        return bool((yield from scanner.take("}")))

    def rules(self, rule: str, name: str, schema: Schema) -> Iterator[str]:
        values = {
            "NAME": lark.literal(as_json(name)),
            "ARGUMENTS": f"{rule}_arguments",
            "NUMBER": '/"[0-9]{1,4}"/',
        }
        parts = _PLACEHOLDER.split(self._layout.removeprefix(self.start))
        yield f"{rule}: {' '.join(values.get(part) or lark.literal(part) for part in parts)}"
        yield f"{rule}_arguments: {lark.json_value(schema)}"


class _Written(Struct, forbid_unknown_fields=True):
    """Models mix up the dialects' keys. Any other key may be an argument, and must not be lost."""

    name: str = ""
    tool_name: str = ""
    arguments: msgspec.Raw = msgspec.Raw()
    parameters: msgspec.Raw = msgspec.Raw()
    id: object = None
    tool_call_id: object = None
    type: object = None


def _parse(written: str) -> tuple[str, str]:
    """Return the name and the arguments. The name is empty if this is no call."""
    try:
        call = msgspec.json.decode(written, type=_Written)
        arguments = bytes(call.arguments or call.parameters).decode() or "{}"
        if arguments.startswith('"'):  # JSON inside a string, as in OpenAI's API
            arguments = msgspec.json.decode(arguments, type=str)
        msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        return "", ""
    return "" if call.arguments and call.parameters else call.name or call.tool_name, arguments
