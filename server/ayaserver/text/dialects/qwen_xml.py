"""The calls of Qwen3-Coder, and of Qwen3.5 and later: a tag for the tool and each argument."""

from collections.abc import Generator, Iterator, Mapping
from functools import partial
from typing import Any

from ayaserver.grammars import lark
from ayaserver.text.dialects import xml_values
from ayaserver.text.dialects.dialect import Dialect, Send, Tool, as_json
from ayaserver.text.scanner import Scanner
from ayaserver.text.schemas import walk
from ayaserver.text.schemas.rewrite import KeywordError
from ayaserver.text.schemas.walk import Schema, as_dict, as_list

_PARAMETER, _END = "<parameter=", "</function>"
_SPARE_PARTS = 1024
_NOT_BY_PROPERTY = (
    "anyOf", "oneOf", "allOf", "$ref", "enum", "const",
    "patternProperties", "minProperties", "maxProperties",
)  # fmt: skip


class XmlCall:
    start = "<function="

    def write(self, number: int, name: str, arguments: dict[str, Any]) -> str:
        tags = (
            f"{_PARAMETER}{key}>\n{xml_values.write(value)}{xml_values.END}\n"
            for key, value in arguments.items()
        )
        return f"{self.start}{name}>\n{''.join(tags)}{_END}"

    def read(
        self, scanner: Scanner, tools: Mapping[str, Tool], exact: bool, send: Send
    ) -> Generator[None, None, bool]:
        tag_ends = (">\n",) if exact else (">\n", ">")
        yield from scanner.take(self.start)
        name = yield from scanner.before(*tag_ends)
        if name is None or name not in tools:
            return False
        tool, write, separator = tools[name], partial(send, name), ""
        schema = walk.resolved(tool.schema, tool.schema)
        write("{")
        yield from scanner.spaces()
        while (yield from scanner.take(_PARAMETER)):
            if (key := (yield from scanner.before(*tag_ends))) is None:
                return False
            write(f"{separator}{as_json(key)}: ")
            options = walk.options(walk.member(schema, key)[0], tool.schema)
            if not (yield from xml_values.read(scanner, options, exact, tool.enforced, write)):
                return False
            separator = ", "
            yield from scanner.spaces()
        if whole := bool((yield from scanner.take(_END))):
            write("}")
        return whole

    def rules(self, rule: str, name: str, schema: Schema) -> Iterator[str]:
        root, schema = schema, walk.resolved(schema, schema)
        for keyword in _NOT_BY_PROPERTY:
            if keyword in schema:
                raise KeywordError("", keyword, "This model's calls take only 'properties' there")
        required = dict.fromkeys(map(str, as_list(schema.get("required"))))
        keys, tags = as_dict(schema.get("properties")) | required, []
        _check_size({key: walk.member(schema, key)[0] for key in [*keys, "*"]}, root)
        for number, key in enumerate(keys):
            value = f"{rule}_{number}"
            if lines := xml_values.rules(value, walk.member(schema, key)[0], root):
                yield from lines
                tag = f'({_opening(key)} {value} "\\n")'
                tags.append(tag if key in required else f"{tag}?")
            elif key in required:
                raise KeywordError(key, "required", "No value fits it")
        if lines := xml_values.rules(f"{rule}_other", schema.get("additionalProperties"), root):
            yield from lines
            unlisted = "".join(f" & ~{_opening(key)}" for key in keys)
            yield f"{rule.upper()}_KEY: /{_PARAMETER}[^<>\\n]+>\\n/{unlisted}"
            tags.append(f'({rule.upper()}_KEY {rule}_other "\\n")*')
        yield " ".join([f"{rule}:", lark.literal(f"{name}>\n"), *tags, lark.literal(_END)])


def _check_size(members: Schema, root: Schema) -> None:
    """Each argument spells out its unions, which must not take far longer than reading them did."""
    room = _SPARE_PARTS + 2 * sum(1 for _ in walk.parts(root))
    for key, member in members.items():
        family = walk.family([member], root)
        room -= len(family) * (1 + sum(len(as_list(part.get("allOf"))) for part in family))
        if room < 0:
            raise KeywordError(key, "anyOf", "The unions are too large for this model's calls")


def _opening(key: str) -> str:
    return lark.literal(f"{_PARAMETER}{key}>\n")


QWEN_XML = Dialect(
    name="qwen_xml",
    recognises=lambda source: all(s in source for s in ("<tool_call>", XmlCall.start, _PARAMETER)),
    opening="<tool_call>",
    closing="</tool_call>",
    before="<tool_call>\n",
    call=XmlCall(),
    between="\n</tool_call>\n<tool_call>\n",
    after="\n</tool_call>",
)
