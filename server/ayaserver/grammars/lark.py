"""Pieces of llguidance's Lark syntax. Whatever they are given stays data."""

import json
from itertools import groupby
from typing import Any

from llguidance import regex_to_lark

# With free white space, a model that is unsure what to write can emit it without end.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
ANY_TEXT = "/(?s:.*)/"


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def regex(pattern: str, only_ascii: str = "d") -> str:
    """In Rust's syntax, but for the classes in `only_ascii`. The whole text must match."""
    return f"/{regex_to_lark(pattern, only_ascii)}/" if pattern else '""'


def token(*token_ids: int) -> str:
    """Any one of these added tokens, which no literal matches."""
    runs = groupby(enumerate(sorted(token_ids)), lambda pair: pair[1] - pair[0])
    ranges = ([token for _, token in run] for _, run in runs)
    return f"<[{','.join(f'{run[0]}-{run[-1]}' for run in ranges)}]>"


def json_value(schema: dict[str, Any]) -> str:
    """A value that fits `schema`, written as for `response_format`."""
    return "%json " + json.dumps(schema | {"x-guidance": JSON_STYLE}, ensure_ascii=False)
