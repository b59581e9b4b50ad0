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
JSON_RULES = "JSON takes double quotes, and no comments, trailing commas or code fences."


class BodyError(RequestError):
    """`problem` is the message without its subject, for callers whose JSON is no body."""

    def __init__(self, problem: str, code: str = "invalid_json") -> None:
        super().__init__(f"The body {problem}", code=code)
        self.problem = problem


class MalformedError(BodyError):
    def __init__(self, error: json.JSONDecodeError) -> None:
        self.cause, self.column = error.msg.removesuffix(" at"), error.colno
        place = f"line {error.lineno} column {self.column}"
        super().__init__(f"is not JSON: {self.cause}, at {place}. {JSON_RULES}")


class NoObjectError(BodyError):
    def __init__(self) -> None:
        super().__init__('must be a JSON object, such as {"prompt": "Hello"}.')


def parse_body(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(
            data,
            cls=_Decoder,
            strict=False,  # a line break typed inside a string is accepted
            parse_constant=_refuse_constant,
            parse_float=_finite_float,
            parse_int=_integer,
        )
    except UnicodeDecodeError as error:
        problem = f"is not valid {error.encoding.upper()} at byte {error.start}. Save it as UTF-8."
        raise BodyError(problem) from None
    except json.JSONDecodeError as error:
        raise MalformedError(error) from None
    except ValueError:
        raise BodyError("holds a number that is too large.") from None
    if not isinstance(value, dict):
        raise NoObjectError
    return value


class _Decoder(json.JSONDecoder):
    """Checks and mends the text that `json.loads` has made of the bytes, before it is parsed."""

    def decode(self, text: str, *_: Any) -> Any:
        text = _well_formed(text).lstrip("\ufeff")
        if not text.strip():
            raise RequestError("The request has no body. Send a JSON object.", code="invalid_json")
        _check_structure(text)
        return super().decode(_ESCAPE.sub(lambda m: r"\ufffd" if m[1] else m[0], text))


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
        raise BodyError(f"is nested more than {limits.NESTING} levels deep.", "limit_exceeded")
    if len(brackets) / 2 + outside_strings.count(":") > limits.CONTAINERS:
        problem = f"has more than {limits.CONTAINERS} arrays, objects and keys."
        raise BodyError(problem, "limit_exceeded")


def _integer(text: str) -> int:
    """Unlike `int` itself, this lets other threads run between a million token ids."""
    return int(text)


def _finite_float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(text)
    return number


def _refuse_constant(name: str) -> NoReturn:
    raise BodyError(f"is not JSON: {name} is not a JSON number.")
