import contextlib
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ayaserver.api import limits
from ayaserver.api.body import parse_body
from ayaserver.errors import RequestError

TEXT = st.text() | st.text('[]{}"\\u')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@given(st.dictionaries(TEXT, VALUES), st.sampled_from(ENCODINGS), st.booleans(), st.booleans())
def test_a_body_reads_the_same_however_it_was_saved(body, encoding, escaped, crlf):
    text = json.dumps(body, ensure_ascii=escaped, indent=1) + "\n"
    assert parse_body(text.replace("\n", "\r\n" if crlf else "\n").encode(encoding)) == body


@given(st.binary() | st.text('[]{}":,\\ud8 0e-').map(str.encode))
def test_any_bytes_give_an_object_or_a_refusal(data):
    with contextlib.suppress(RequestError):
        assert isinstance(parse_body(data), dict)


@pytest.mark.parametrize(
    "data",
    [
        rb'{"prompt": "\ud83d\ude00 \ud83d"}',
        '{"prompt": "😀 \ud83d"}'.encode("utf-8", "surrogatepass"),
        '{"prompt": "😀 \ud83d"}'.encode("utf-16", "surrogatepass"),
    ],
)
def test_a_lone_surrogate_is_replaced(data):
    assert parse_body(data) == {"prompt": "😀 \ufffd"}


@given(st.text(st.sampled_from(["\ud83d", "\ude00", "\\", *"ud83"])))
def test_only_halves_of_escaped_pairs_are_replaced(text):
    text += "\\ud83d"  # a backslash and five letters, not an escape
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert parse_body(json.dumps({text: [text]}).encode()) == {expected: [expected]}


def test_other_threads_can_run_between_token_ids():
    """The interpreter's lock can change hands only when Python code is called."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        parse_body(json.dumps({"prompt": [5] * 1000}).encode())
    finally:
        sys.setprofile(None)
    assert events.count("call") >= 1000


def test_numbers_stay_as_they_were_written():
    assert repr(parse_body(b'{"a": [2, 2.0, 1e3, -0.0]}')["a"]) == "[2, 2.0, 1000.0, -0.0]"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_limits_hold_in_every_encoding(encoding):
    looks_like_brackets = {"a": "\u225b\u5b22" * 100}  # in UTF-16, the bytes of [ and "
    saved = json.dumps(looks_like_brackets, ensure_ascii=False).encode(encoding)
    assert parse_body(saved) == looks_like_brackets
    with pytest.raises(RequestError, match="nested"):
        parse_body(("[" * 10**5).encode(encoding))


def test_a_line_break_typed_inside_a_string_is_kept():
    assert parse_body(b'{"prompt": "a\n\tb"}') == {"prompt": "a\n\tb"}


@given(TEXT)
def test_nesting_is_counted_outside_strings_only(text):
    def nested(depth):
        value = text + "[" * 100
        for _ in range(depth):
            value = {text: value}
        return value

    assert parse_body(json.dumps(nested(limits.NESTING)).encode()) == nested(limits.NESTING)
    with pytest.raises(RequestError, match="nested more than 64"):
        parse_body(json.dumps(nested(limits.NESTING + 1)).encode())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" ", "no body"),
        (b"prompt=Hello", "not JSON: Expecting value, at line 1 column 1"),
        (b'{"n": 1,\n}', "not JSON"),
        (b"[1]", "must be a JSON object"),
        (b'{"top_p": NaN}', "NaN is not a JSON number"),
        (b'{"top_p": 1e999}', "too large"),
        (b'{"n": ' + b"9" * 5000 + b"}", "too large"),
        ('{"prompt": "café"}'.encode("cp1252"), "not valid UTF-8 at byte 15"),
        (b"[" * 10**6, "nested"),
        (b'{"a": [' + b"[]," * 10**6 + b"1]}", "more than 50000 arrays, objects and keys"),
        (json.dumps(dict.fromkeys(range(50_000))).encode(), "more than 50000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause(data, cause):
    with pytest.raises(RequestError, match=cause):
        parse_body(data)
