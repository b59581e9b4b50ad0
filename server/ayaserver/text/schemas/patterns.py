"""Regular expressions for a schema's strings, in the syntax that llguidance takes."""

import re

from ayaserver.text.schemas.walk import Schema

_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"({_BYTE}\.){{3}}{_BYTE}"
_GROUP = "[0-9a-fA-F]{1,4}"
_GROUPS = rf"({_GROUP}(:{_GROUP}){{0,%d}})?"
_IPV6 = "|".join(
    [rf"{_GROUP}(:{_GROUP}){{7}}", *(f"{_GROUPS % n}::{_GROUPS % (5 - n)}" for n in range(6))]
)
_HOST = r"[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*(\.[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*)*"
_DAYS = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_DATE = rf"(\d{{4}}-({_DAYS})|(\d\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_HOURS = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_UUID = "X{8}-X{4}-%sX{3}-%sX{3}-X{12}".replace("X", "[0-9a-fA-F]")

# llguidance knows these, but only as a JSON string's value: not as its key, nor without quotes.
STANDARD_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(\d+W|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_HOURS})?|{_HOURS})",
    "email": rf"[\w+'-]+(\.[\w+'-]+)*@{_HOST}\.[a-zA-Z]{{2,}}",
    "hostname": _HOST,
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "uri": r"[a-zA-Z][a-zA-Z0-9+.-]*:[\w.~:/?#@!$&'()*+,;=%-]+",
    "uuid": _UUID % ("[0-9a-fA-F]", "[0-9a-fA-F]"),
}
# These are pydantic's. Any other format is an annotation, as JSON Schema has it.
FORMATS = STANDARD_FORMATS | {
    **{f"uuid{version}": _UUID % (version, "[89abAB]") for version in range(1, 9)},
    "base64": "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?",
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "fraction": r"-?\d+(/[1-9]\d*)?",
}

DECIMAL = r"^(?!^[-+.]*$)"  # how pydantic starts the pattern of a Decimal
# A negative look-ahead has no general translation. The first two are in zod's e-mail pattern.
_NEGATIONS = {
    r"(?!\.)": r"^([^.][\s\S]*)?$",
    r"(?!.*\.\.)": r"^(\.?[^.])*\.?$",
    DECIMAL[1:]: "[^-+.]",
}
ZOD_DURATION = r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)"

_SYNTAX = re.compile(r"\\.|\[(?:\\.|[^\\\]])*\]?|\(\?<?[=!]|[()]", re.DOTALL)
_BEYOND = re.compile(r"\(\?.+|\\[1-9bBk]")


def of_string(schema: Schema) -> list[str]:
    """Its `pattern` or else its `format`, and its lengths, each as a pattern."""
    found = [schema["pattern"]] if isinstance(schema.get("pattern"), str) else []
    if not found and (pattern := FORMATS.get(str(schema.get("format")))):
        found.append(f"^({pattern})$")
    if "minLength" in schema or "maxLength" in schema:
        found.append(rf"^[\s\S]{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}$")
    return found


def anchors(pattern: str) -> tuple[bool, bool]:
    """Whether it speaks of a text's start, and of its end."""
    bare = _SYNTAX.sub("", pattern)
    return "^" in bare, "$" in bare


def conjunction(pattern: str) -> list[str]:
    """Patterns to match all at once: one for each look-ahead at the start, and then the rest."""
    patterns, start, depth = [], 1, 0
    for token in _SYNTAX.finditer(pattern) if pattern.startswith("^(?") else ():
        if not depth and (token.start() != start or token[0] not in ("(?=", "(?!")):
            break
        depth += token[0].startswith("(") - (token[0] == ")")
        if not depth:
            ahead, start = pattern[start : token.end()], token.end()
            positive = ahead.startswith("(?=")
            patterns.append(f"^(?:{ahead[3:]}" if positive else _NEGATIONS.get(ahead, ahead))
    return [*patterns, "^" + pattern[start:]] if patterns else [pattern]


def beyond_grammars(pattern: str) -> str | None:
    """Its first look-around, word boundary or back-reference."""
    tokens = (token[0] for token in _SYNTAX.finditer(pattern))
    return next(filter(_BEYOND.fullmatch, tokens), None)
