"""Schemas as libraries write them, through the real llguidance."""

import json
import random
import re

import jsonschema
import llguidance
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ayaserver.grammars.lark import json_value
from ayaserver.text.schemas import patterns
from ayaserver.text.schemas.rewrite import KeywordError, enforceable
from ayaserver.text.schemas.sets import SetFilter
from tests.support.schemas import MODELS, SCHEMAS

BYTES = llguidance.LLTokenizer("byte")
NO_PYTHON_PATTERN = ("zod 4.6 emoji", "zod 3 emoji")


def matcher_for(schema):
    return llguidance.LLMatcher(BYTES, f"start: {json_value(enforceable(schema))}", log_level=0)


def takes(schema, value):
    matcher = matcher_for(schema)
    assert not matcher.is_error(), matcher.get_error()
    written = json.dumps(value, ensure_ascii=False).encode()
    return matcher.consume_tokens(list(written)) and matcher.is_accepting()


def random_answer(matcher, rng):
    written = b""
    while not matcher.is_accepting():
        allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:128]) if bias]
        closing = [byte for byte in allowed if byte in b'"]}@']
        byte = rng.choice(closing if closing and rng.random() < 0.3 else allowed)
        assert matcher.consume_token(byte)
        written += bytes([byte])
    return written.decode()


@pytest.mark.parametrize("name", [name for name in SCHEMAS if name not in NO_PYTHON_PATTERN])
def test_random_answers_fit_the_schema_as_it_was_written(name):
    start, rng = matcher_for(SCHEMAS[name]), random.Random(0)
    assert not start.is_error(), start.get_error()
    for _ in range(10):
        answer = SetFilter(SCHEMAS[name]).add(random_answer(start.deep_copy(), rng))
        jsonschema.validate(json.loads(answer, parse_float=_exact(name)), SCHEMAS[name])
        if any(word in name for word in ("uuid", "address", "base64", "union")) and name in MODELS:
            MODELS[name].model_validate_json(answer)


def _exact(name):
    return (lambda _: 1) if name == "zod 4.6 mult" else float  # floats are no multiples of 0.01


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("zod 4.1 email", "a.b+c@d-e.org", "a..b@d.org"),
        ("zod 4.1 email", "a@d.org", ".a@d.org"),
        ("zod 4.6 pw", "abcdefG1", "abcdefgh1"),
        ("zod 4.6 hostname", "a.example", "a." * 130),
        ("zod 4.6 duration", "P1DT2H", "P"),
        ("zod 4.6 emoji", "🙂", "a"),
        ("zod 3 emoji", "🙂", "a"),
        ("zod 4.6 record", {"any thing": 1}, {"a": "b"}),
        ("zod 4.6 recordEnum", {"a": 1, "b": 2}, {"a": 1}),
        ("zod 3 opt", ["a"], [1]),
        ("pydantic keys from a list", {"red": False, "a.b": True}, {"axb": True}),
        ("pydantic path", "/a b/c", 1),
        ("pydantic 2.12 condecimal", 1.25, "1.2.5"),
        ("pydantic tagged union", {"kind": "leaf", "marks": []}, {"marks": []}),
    ],
)
def test_good_values_stay_possible(name, good, bad):
    assert takes(SCHEMAS[name], {"x": good})
    assert not takes(SCHEMAS[name], {"x": bad})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("date", "2024-02-29"),
        ("time", "23:59:01.5+02:00"),
        ("date-time", "2025-12-31T00:00:00Z"),
        ("duration", "P1DT2H"),
        ("email", "a.b@c.example"),
        ("hostname", "a-b.example"),
        ("ipv4", "192.0.2.255"),
        ("ipv6", "2001:db8::1"),
        ("uri", "https://example.org/a?b=c#d"),
    ],
)
def test_the_formats_patterns(name, text):
    assert re.fullmatch(patterns.FORMATS[name], text)
    assert not re.fullmatch(patterns.FORMATS[name], f"{text} ")


def test_a_union_is_told_apart_without_a_discriminator():
    schema = json.loads(json.dumps(SCHEMAS["pydantic tagged union"]).replace("propertyName", "x"))
    assert takes(schema, {"x": {"kind": "branch", "next": {"kind": "leaf", "marks": []}}})


@pytest.mark.parametrize(
    ("part", "keyword"),
    [
        ({"not": {"const": 1}}, "not"),
        ({"contains": {"const": 1}}, "contains"),
        ({"if": {}, "then": {}}, "if"),
        ({"pattern": "^(?!admin)"}, "pattern"),
        ({"pattern": r"(a)\1"}, "pattern"),
        ({"uniqueItems": True, "minItems": 2}, "uniqueItems"),
        ({"propertyNames": {"pattern": "a", "maxLength": 2}}, "propertyNames"),
    ],
)
def test_what_remains_is_named_with_its_place(part, keyword):
    unused = {"$defs": {"B": {"properties": {"b": part}}}}
    assert enforceable(unused) == unused
    with pytest.raises(KeywordError, match=rf"'{keyword}' in the property 'a\[\].b' cannot be"):
        enforceable(unused | {"properties": {"a": {"items": {"$ref": "#/$defs/B"}}}})


ITEMS = st.sampled_from([1, 1.0, True, "1", '",]\\', None, [1, 1], {"a": 1, "b": []}])


@given(st.lists(st.lists(ITEMS, max_size=4), max_size=3), st.integers(1, 9))
def test_sets_lose_only_what_repeats_however_the_text_is_cut(lists, step):
    def unique(items):
        firsts = {}
        for item in items:
            firsts.setdefault(repr(item).replace("1.0", "1"), item)
        return list(firsts.values())

    sets = {"uniqueItems": True, "items": {"uniqueItems": True}}
    text, kept = json.dumps({"list": lists, "set": lists}), SetFilter({"properties": {"set": sets}})
    passed = "".join(kept.add(text[start : start + step]) for start in range(0, len(text), step))
    assert passed == json.dumps({"list": lists, "set": unique(map(unique, lists))})
