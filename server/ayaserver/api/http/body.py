"""A request's bytes to a JSON object, whatever editor or shell they came from."""

import json
import math
import re
from itertools import accumulate
from typing import Any, NoReturn

from ayaserver.api import limits
from ayaserver.errors import RequestError

_HIGH, _LOW = "u[dD][89abAB][0-9a-fA-F]{2}", "u[dD][c-fC-F][0-9a-fA-F]{2}"
# An escaped backslash, a whole surrogate pair or, in the group, half of one.
_ESCAPE = re.compile(rf"\\(?:\\|{_HIGH}\\{_LOW}|({_HIGH}|{_LOW}))")
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(set(range(256)) - set(_DEPTH_CHANGE))


def parse_body(data: bytes) -> dict[str, Any]:
    text = _decode(data)
    if not text.strip():
        _refuse("The request has no body. Send a JSON object.")
    _check_structure(text)
    text = _ESCAPE.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)
    try:
        # Not strict, so that a line break typed inside a string is accepted.
        value = json.loads(
            text,
            strict=False,
            parse_constant=_refuse_constant,
            parse_float=_number,
            parse_int=_integer,
        )
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')}, at line {error.lineno} column {error.colno}"
        _refuse(
            f"The body is not JSON: {problem}. JSON takes double quotes, and no comments, "
            "trailing commas or code fences."
        )
    except ValueError:
        _refuse("The body holds a number that is too large.")
    if not isinstance(value, dict):
        _refuse('The body must be a JSON object, such as {"prompt": "Hello"}.')
    return value


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return _well_formed(data.decode(encoding, "surrogatepass")).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        name = encoding.removesuffix("-sig").upper()
        _refuse(f"The body is not valid {name} at byte {error.start}. Save it as UTF-8.")


def _well_formed(text: str) -> str:
    """Replace half a surrogate pair, as left by cutting an emoji in two, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _check_structure(text: str) -> None:
    """Measure the body before it is built, since the parser holds the interpreter's lock."""
    if text.count("[") + text.count("{") + text.count(":") <= limits.NESTING:
        return
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    brackets = outside_strings.encode().translate(None, _NOT_BRACKETS)
    depths = accumulate(map(_DEPTH_CHANGE.__getitem__, brackets[: 2 * limits.CONTAINERS]))
    if max(depths, default=0) > limits.NESTING:
        _refuse(f"The body is nested more than {limits.NESTING} levels deep.", "limit_exceeded")
    if len(brackets) / 2 + outside_strings.count(":") > limits.CONTAINERS:
        message = f"The body has more than {limits.CONTAINERS} arrays, objects and keys."
        _refuse(message, "limit_exceeded")


def _integer(text: str) -> int:
    """Unlike `int` itself, this lets other threads run between a million token ids."""
    return int(text)


def _number(text: str) -> float | int:
    """JSON has one kind of number, so 100.0 is as good as 100."""
    number = float(text)
    if math.isinf(number):
        raise ValueError(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _refuse_constant(name: str) -> NoReturn:
    _refuse(f"The body is not JSON: {name} is not a JSON number.")


def _refuse(message: str, code: str = "invalid_json") -> NoReturn:
    raise RequestError(message, code=code) from None
