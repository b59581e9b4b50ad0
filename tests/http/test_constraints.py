import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from tests.support import hostile_schemas as hostile
from tests.support.checkpoints import MARKERS, make_tokenizer

HELLO = [{"role": "user", "content": "Hello"}]
CHOICES = ["yes", "yes, but", '猫 "/\\\n', MARKERS[1]]
PATTERN = r"^\d{3}/[A-F]+$"
CLOSING = dict.fromkeys(make_tokenizer().encode('}"', add_special_tokens=False), 5)


@pytest.fixture(autouse=True)
def leaves_the_engine_idle(api):
    yield
    api.wait_until_idle()
    assert "Traceback" not in api.server.log()


@pytest.mark.parametrize(
    "fields", [{"guided_choice": CHOICES}, {"structured_outputs": {"choice": CHOICES}}]
)
def test_the_answer_is_one_of_the_choices(api, fields):
    choices = api.whole(messages=HELLO, n=16, seed=0, temperature=2, **fields)["choices"]
    answers = {choice["message"]["content"] for choice in choices}
    assert len(answers) > 2 and answers <= set(CHOICES)
    assert {choice["finish_reason"] for choice in choices} == {"stop"}


@pytest.mark.parametrize(
    "fields", [{"guided_regex": PATTERN}, {"structured_outputs": {"regex": PATTERN}}]
)
def test_the_answer_matches_the_expression(api, fields):
    for choice in api.whole(prompt="a", n=4, seed=0, max_tokens=500, **fields)["choices"]:
        assert re.fullmatch(PATTERN, choice["text"], re.ASCII)
        assert choice["finish_reason"] == "stop"


def test_600_optional_properties_are_within_the_limit(api):
    schema = hostile.optional_properties(600) | {"additionalProperties": False}
    fields = {"guided_json": schema, "logit_bias": CLOSING, "seed": 0, "max_tokens": 2000}
    jsonschema.validate(json.loads(api.choice(prompt="a", **fields)["text"]), schema)


def test_every_route_refuses_a_schema_that_would_crash_it(api):
    asked = {"response_format": {"type": "json_schema", "json_schema": {"schema": hostile.DEEP}}}
    prompt = {"name": "prompt", "datatype": "BYTES", "shape": [1], "data": ["a"]}
    infer = {"inputs": [prompt], "parameters": {"guided_json": json.dumps(hostile.DEEP)}}
    replies = [
        api.post(prompt="a", stream=True, **asked),
        api.post(messages=HELLO, **asked),
        api.http.post("/v1/models/tiny:predict", json={"prompt": "a"} | asked),
        api.http.post("/v2/models/tiny/infer", json=infer),
    ]
    for reply in replies:
        assert (reply.status_code, "nests too deeply" in reply.text) == (400, True), reply.text
    error = replies[0].json()["error"]
    assert (error["code"], error["param"]) == ("invalid_schema", "response_format")


@pytest.mark.parametrize(
    "schema",
    [hostile.DOUBLING, hostile.LONG_PATTERN, hostile.LATE_PATTERN, hostile.MANY_PATTERNS],
    ids=["doubling", "long pattern", "late pattern", "many patterns"],
)
def test_a_costly_schema_fails_alone(api, schema):
    with ThreadPoolExecutor(1) as pool:
        costly = pool.submit(api.post, prompt="a", guided_json=schema, n=4)
        while not costly.done():
            assert api.choice(prompt="a", guided_choice=["b"])["text"] == "b"
    error = costly.result().json()["error"]
    assert (costly.result().status_code, error["code"]) == (400, "invalid_schema")
    assert re.search("memory|CPU time|not ready after|too many", error["message"])


@pytest.mark.parametrize(("room", "reason"), [(2, "length"), (3, "stop")])
def test_the_end_token_counts(api, room, reason):
    reply = api.whole(prompt="a", guided_choice=["no"], max_tokens=room)
    [choice] = reply["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("no", reason)
    assert reply["usage"]["completion_tokens"] == room


@pytest.mark.parametrize("choice", ["3.5", " yes", "সম\u09df নেই"])
def test_a_choice_comes_back_whole(api, choice):
    reply = api.post(messages=HELLO, guided_choice=[choice], stop=[".", " "])
    assert reply.json()["choices"][0]["message"]["content"] == choice
    assert reply.headers["x-ignored-fields"] == "stop"
