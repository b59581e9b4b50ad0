import json

import pytest

from ayaserver.api.body import parse_body
from ayaserver.errors import RequestError
from tests.support.jobs import job_for

SCHEMA = {"properties": {"b": {"const": None}, "a": {}}}
SCHEMA_TEXT = json.dumps(SCHEMA, separators=(",", ":"))
REGEX = {"guided_regex": "a"}


@pytest.fixture
def sampling(model):
    def make(**fields):
        body = parse_body(json.dumps({"prompt": "a"} | fields).encode())
        return job_for(model, body).sequences[0][1]

    return make


@pytest.mark.parametrize("schema", [SCHEMA, json.dumps(SCHEMA), f"\ufeff{SCHEMA_TEXT}\r\n"])
def test_a_schema_may_be_an_object_or_its_text(sampling, schema):
    assert sampling(guided_json=schema).json_schema == SCHEMA_TEXT
    assert sampling(structured_outputs={"json": schema, "regex": None}).json_schema == SCHEMA_TEXT


def test_empty_fields_ask_for_nothing(sampling):
    assert sampling(structured_outputs={}, guided_regex="", guided_choice=[]) == sampling()
    assert sampling(response_format={"type": "text"}, **REGEX) == sampling(**REGEX)


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        (REGEX | {"guided_choice": ["a"]}, "guided_choice", "with 'guided_regex'"),
        (REGEX | {"response_format": {"type": "json_object"}}, "guided_regex", "Send one"),
        (REGEX | {"min_tokens": 1}, "min_tokens", "With 'guided_regex'"),
        ({"guided_regex": "a\\"}, "guided_regex", "backslash"),
        ({"guided_regex": "é" * 40_000}, "guided_regex", "80000 bytes, and the limit is 65536"),
        ({"guided_choice": [""] * 70_000}, "guided_choice", "limit is 65536"),
        ({"guided_choice": ["a", 1]}, "guided_choice[1]", "expected str"),
        ({"guided_json": "{'a': 1}"}, "guided_json", "double quotes"),
        ({"guided_json": "[]"}, "guided_json", "no JSON object"),
        ({"guided_json": '{"a":' * 5000}, "guided_json", "nested more than 64"),
        ({"guided_json": {"x-guidance": {}}}, "guided_json", "x-guidance"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice", "length >= 1"),
        ({"structured_outputs": {"choices": ["a"]}}, "structured_outputs", "choices"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar", "Use 'json'"),
    ],
)
def test_refusals_name_the_field_and_the_cause(sampling, fields, param, words):
    with pytest.raises(RequestError, match=words) as caught:
        sampling(**fields)
    assert caught.value.param == param


@pytest.mark.parametrize(
    ("outputs", "ignored"),
    [
        ({}, ["structured_outputs"]),
        ({"json": None, "json_object": False}, ["structured_outputs"]),
        (
            {"json": {}, "disable_any_whitespace": False},
            ["structured_outputs.disable_any_whitespace"],
        ),
        ({"json_object": True, "disable_any_whitespace": True}, []),
        ({"regex": ""}, []),
    ],
)
def test_structured_outputs_without_effect_are_named(model, outputs, ignored):
    assert job_for(model, {"prompt": "a", "structured_outputs": outputs}).ignored == ignored
