"""From a JSON object to the sequences that a backend is given."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ayaserver.api.body import parse_body
from ayaserver.api.formats import CHAT, COMPLETIONS, PREDICT
from ayaserver.api.openai.fields import KNOWN
from ayaserver.contract import Sampling
from ayaserver.errors import RequestError
from tests.support.jobs import FIELDS, job_for

HELLO = [{"role": "user", "content": "Hello"}]
BASES = {
    COMPLETIONS: {"prompt": "Hello"},
    PREDICT: {"prompt": "Hello", "result_length": 5},
    CHAT: {"messages": HELLO},
}


@pytest.fixture(scope="session")
def job(model):
    def make(kind=None, **fields):
        kind = kind or (CHAT if "messages" in fields else COMPLETIONS)
        return job_for(model, parse_body(json.dumps(BASES[kind] | fields).encode()), kind)

    return make


def sampling(job):
    return job.sequences[0][1]


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": value}}}


WORDS = st.sampled_from(
    "role user content type text json_schema json_object schema include_usage 5 -1 ` $.a[0]".split()  # noqa: SIM905
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 4) | st.integers() | st.floats() | WORDS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.text(), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(max_examples=600)
@given(data=st.data(), kind=st.sampled_from(list(BASES)))
def test_any_fields_are_refused_or_keep_the_contract(job, data, kind):
    names = st.sampled_from(FIELDS[kind]) | st.sampled_from(sorted(KNOWN)) | st.text()
    try:
        made = job(kind, **data.draw(st.dictionaries(names, VALUES, max_size=2)))
    except RequestError as error:
        assert error.status == 400
        return
    for prompt, chosen in made.sequences:
        assert prompt.token_ids
        assert len(prompt.token_ids) + chosen.max_tokens <= 64
        ids = [*prompt.token_ids, *chosen.logit_bias, *chosen.stop_token_ids]
        assert all(type(token) is int and 0 <= token < 300 for token in ids)
        assert 0 <= chosen.min_tokens <= chosen.max_tokens
        assert chosen.temperature == 0 or 1e-5 <= chosen.temperature <= 2
        assert 0 < chosen.top_p <= 1 and 0 <= chosen.top_k < 300
        assert chosen.seed is None or 0 <= chosen.seed < 2**63


@pytest.mark.parametrize("kind", BASES)
def test_nulls_mean_the_default(job, kind):
    nulls = dict.fromkeys({*FIELDS[kind], *KNOWN} - set(BASES[kind]))
    assert job(kind, **nulls) == job(kind)


def test_every_setting_reaches_the_backend(job):
    plain = {
        "max_tokens": 7,
        "min_tokens": 2,
        "temperature": 0.5,
        "top_k": 9,
        "top_p": 0.8,
        "min_p": 0.1,
        "seed": 11,
        "presence_penalty": 0.2,
        "frequency_penalty": -0.3,
        "repetition_penalty": 1.4,
        "logprobs": 3,
    }
    made = job(**plain, logit_bias={"5": -1}, stop_token_ids=[9], echo=True)
    assert sampling(made) == Sampling(
        **plain, logit_bias={5: -1}, stop_token_ids=(2, 9), prompt_logprobs=3
    )
    assert sampling(job(ignore_eos=True, stop_token_ids=[9])).stop_token_ids == (9,)


@pytest.mark.parametrize(
    ("fields", "max_tokens"),
    [
        ({}, 16),
        ({"max_tokens": 3.0}, 3),
        ({"min_tokens": 20}, 20),
        ({"prompt": [5] * 60}, 4),
        ({"prompt": [5] * 64, "max_tokens": 0}, 0),
        ({"messages": HELLO}, 64 - 11),
        ({"messages": HELLO, "max_tokens": 9, "max_completion_tokens": 3}, 3),
    ],
)
def test_the_length_of_an_answer(job, fields, max_tokens):
    assert sampling(job(**fields)).max_tokens == max_tokens


def test_each_choice_of_a_prompt_has_its_own_seed(job):
    def seeds(seed):
        return [chosen.seed for _, chosen in job(prompt=["a", "b"], n=3, seed=seed).sequences]

    assert seeds(1)[0] == 1
    assert seeds(1)[:3] == seeds(1)[3:]
    assert len({*seeds(1), *seeds(2), *seeds(-1)}) == 9


@pytest.mark.parametrize(("keep", "kept"), [(3, 3), (-1, 60)])
def test_truncation_keeps_the_end(job, keep, kept):
    made = job(prompt=list(range(100)), truncate_prompt_tokens=keep, max_tokens=4)
    assert made.sequences[0][0].token_ids == list(range(100 - kept, 100))


def test_text_parts_and_the_developer_role(job):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    given = job(messages=[{"role": "developer", "content": parts}, *HELLO])
    assert (
        given.sequences == job(messages=[{"role": "system", "content": "a\nb"}, *HELLO]).sequences
    )


def test_settings_that_ask_for_nothing_are_accepted(job):
    neutral = {"best_of": 1, "tools": [], "tool_choice": "none", "suffix": "", "user": ""}
    assert job(**neutral, response_format={"type": "text"}).sequences == job().sequences


def test_users_share_no_prefix_unless_they_share_a_salt(job):
    def salts(**fields):
        return {sampling(job(user=user, **fields)).cache_salt for user in ("ada", "bob")}

    assert (len(salts()), len(salts(cache_salt="team"))) == (2, 1)


def test_unknown_fields_are_reported():
    assert COMPLETIONS.read({"prompt": ".", "tenant": 1})[0].ignored == ["tenant"]


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"prompt": None}, "prompt", "is required"),
        ({"prompt": []}, "prompt", "is empty"),
        ({"prompt": [1, "a"]}, "prompt", "a list of either"),
        ({"prompt": [1, True]}, "prompt[1]", "got bool"),
        ({"prompt": [300]}, "prompt", "ids run from 0 to 299"),
        ({"prompt": [[1], [-1]]}, "prompt", "the token id -1"),
        ({"prompt": ["a"] * 257}, "prompt", "limit is 256 prompts"),
        ({"prompt": ["a"] * 3, "n": 100}, "prompt", "256 answers"),
        ({"prompt": "a" * 99, "max_tokens": 5}, "prompt", "is 64 tokens.* has 100 .* needs 5"),
        ({"prompt": "a" * 10**6}, "prompt", "has at least 262145 .* makes at least "),
        ({"messages": [{"role": "user", "content": "a" * 10**6}]}, "messages", "has at least"),
        ({"max_tokens": 10**4300 - 1}, "max_tokens", "expected int <= "),
        ({"temperature": 10**400}, "temperature", "Invalid 'temperature'"),
        ({"n": 129}, "n", "<= 128, got 129"),
        ({"temperature": "0.5"}, "temperature", "expected float, got str"),
        ({"max_tokens": 2, "min_tokens": 3}, "min_tokens", "more than 'max_tokens'"),
        ({"stop": ["a"] * 33}, "stop", "length <= 32, got 33"),
        ({"stop": ["a", ""]}, "stop[1]", "length >= 1"),
        ({"stop_token_ids": [300]}, "stop_token_ids", "the token id 300"),
        ({"logit_bias": {"the": 1}}, "logit_bias", "must be token ids"),
        ({"logit_bias": {"5": 101}}, "logit_bias", "<= 100"),
        ({"logprobs": 21}, "logprobs", "<= 20"),
        ({"best_of": 2}, "best_of", "not supported"),
        ({"guided_grammar": "a"}, "guided_grammar", "Use 'structured_outputs'"),
        ({"prompt_logprobs": 0}, "prompt_logprobs", "use 'echo'"),
        ({"json_schema": {}}, "json_schema", "not supported"),
        ({"num_return_sequences": 2}, "num_return_sequences", "Use 'n'"),
        ({"parameters": {"seed": 1}}, "parameters", "top of the body"),
        ({"messages": HELLO, "system": "Be brief."}, "system", "as a message"),
        ({"messages": HELLO, "web_search_options": {}}, "web_search_options", "not supported"),
        ({"maxTokens": 5}, "maxTokens", "Did you mean 'max_tokens'"),
        ({"stream_options": {"usage": True}}, "stream_options", "unknown field usage"),
        ({"messages": HELLO, "functions": [{}]}, "functions", "Use 'tools'"),
        ({"messages": HELLO, "echo": True}, "echo", "not supported"),
        ({"messages": HELLO, "top_logprobs": 2}, "top_logprobs", "needs 'logprobs'"),
        ({"messages": HELLO, "max_tokens": 0}, "max_tokens", "at least 1"),
        ({"messages": [{"role": "User", "content": ""}]}, "messages[0].role", "expected system"),
        ({"prompt": "a", "prediction": {"type": "text"}}, "prediction.type", "expected content"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "is required"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0]",
            "image_url",
        ),
        ({"response_format": {"type": "json_schema"}}, "response_format", "must be given"),
        (schema({}) | {"ignore_eos": True}, "ignore_eos", "ends where its JSON ends"),
        (schema({"items": {"maxItems": 2**31}}), "response_format", "limit is 10000"),
        (schema({"title": "a" * 70_000}), "response_format", "limit is 65536"),
        (schema({"properties": dict.fromkeys(range(1025), True)}), "response_format", "is 1024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field_and_the_cause(job, fields, param, cause):
    with pytest.raises(RequestError, match=cause) as refusal:
        job(**fields)
    assert refusal.value.param == param


def test_a_schema_is_passed_on_with_its_order_and_its_nulls(job):
    made = job(**schema({"properties": {"b": {"const": None}, "a": {}}}))
    assert sampling(made).json_schema == '{"properties":{"b":{"const":null},"a":{}}}'
    any_object = job(response_format={"type": "json_object"})
    assert sampling(any_object).json_schema == '{"type":"object"}'


@pytest.mark.parametrize("bad", ["a" * 10_000, [], [10**6]], ids=["long", "empty", "no token"])
def test_a_bad_prompt_in_a_list_is_named(job, bad):
    prompts = ["Hello"] * 200
    prompts[137] = bad
    with pytest.raises(RequestError, match=r"'prompt\[137\]'") as refusal:
        job(prompt=prompts)
    assert refusal.value.param == "prompt"
