"""Priorities, shares and salts on both backends, and the v2 route's part in the limits."""

import json

import pytest

from tests.support.api import COMPLETIONS

ENDLESS = {"prompt": ".", "max_tokens": 8000, "ignore_eos": True, "logit_bias": {0: -100}}
INFER = "/v2/models/tiny/infer"
TEXT = {"name": "prompt", "shape": [1], "datatype": "BYTES"}


@pytest.fixture(autouse=True)
def leaves_the_engine_idle(api):
    yield
    api.wait_until_idle()
    assert "Traceback" not in api.server.log()


def wait_for_engine(api, running, waiting):
    names = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    api.wait_for(lambda: [api.metric(name) for name in names] == [running, waiting])


def completed(api):
    return api.metric("vllm:request_success_total", finished_reason="length")


def test_a_request_with_many_answers_leaves_room_for_others(api):
    before = completed(api)
    with api.unread(**ENDLESS, n=12):
        wait_for_engine(api, running=8, waiting=4)
        assert api.choice(prompt=".", max_tokens=1, ignore_eos=True)["finish_reason"] == "length"
        assert completed(api) == before + 1


def test_an_urgent_request_gets_past_full_slots_and_a_full_queue(api):
    before = completed(api)
    with api.unread(**ENDLESS, n=16, priority=5):
        wait_for_engine(api, running=8, waiting=8)
        assert api.post(prompt=".", priority=5).status_code == 429
        assert len(api.whole(**ENDLESS | {"max_tokens": 3, "n": 8})["choices"]) == 8
        assert completed(api) == before + 8


def test_an_urgent_request_gets_past_a_full_cache(api):
    before, articles = completed(api), [[token] * 3900 for token in range(10, 14)]
    with api.unread(**ENDLESS | {"prompt": articles, "max_tokens": 4000, "priority": 5}):
        api.wait_for(lambda: api.metric("vllm:kv_cache_usage_perc") > 0.95)
        api.whole(**ENDLESS | {"prompt": [20] * 1000, "max_tokens": 1})
        assert completed(api) == before + 1


def test_a_displaced_request_goes_on_as_if_nothing_had_happened(api):
    patient = ENDLESS | {"max_tokens": 300, "temperature": 0, "frequency_penalty": 1, "priority": 1}
    expected, before = api.choice(**patient)["text"], api.metric("vllm:num_preemptions_total")
    with (
        api.unread(**ENDLESS, n=7),
        api.http.stream("POST", COMPLETIONS, json=patient | {"stream": True}) as reply,
    ):
        api.whole(**ENDLESS | {"max_tokens": 2, "n": 2})
        lines = [line.removeprefix("data: ") for line in reply.iter_lines() if "choices" in line]
    assert "".join(json.loads(line)["choices"][0]["text"] for line in lines) == expected
    assert api.metric("vllm:num_preemptions_total") > before


def test_only_equal_salts_share_a_prefix(api):
    def cached(**salt):
        usage = api.whole(prompt="salted " * 40, max_tokens=1, **salt)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    salts = [{"cache_salt": "a"}, {"cache_salt": "b"}, {}, {"cache_salt": "a"}, {}]
    assert [cached(**salt) for salt in salts] == [False, False, False, True, True]


def test_end_users_share_no_prefix_unless_they_share_a_salt(api):
    def cached(**fields):
        usage = api.whole(prompt="private " * 40, max_tokens=1, **fields)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    users = [{"user": "a"}, {"user": "b"}, {"user": "a", "safety_identifier": "c"}, {"user": "a"}]
    assert [cached(**user) for user in users] == [False, False, False, True]
    assert [cached(user=user, cache_salt="team") for user in "ab"] == [False, True]


def binary(api, head, tail=b"", length=None):
    head = json.dumps(head).encode()
    headers = {"Inference-Header-Content-Length": length or str(len(head))}
    return api.http.post(INFER, content=head + tail, headers=headers)


def sized(tail, **changes):
    return {"inputs": [TEXT | {"parameters": {"binary_data_size": len(tail)}} | changes]}, tail


@pytest.mark.only_on("torch")
def test_v2_takes_a_prompt_in_the_binary_extension(api):
    head, tail = sized(b"\x06\0\0\0" + "Grüß".encode())
    reply = binary(api, head | {"parameters": {"result_length": 1}}, tail)
    assert reply.json()["outputs"][0]["data"][0].startswith("Grüß")


@pytest.mark.only_on("torch")
def test_the_binary_extension_has_the_same_limits(api):
    many = {"inputs": [TEXT | {"data": [0] * 500_000}]}
    for reply, status, cause in [
        (binary(api, many), 413, "1000 values"),
        (binary(api, *sized(bytes(4_000_000), shape=[1_000_000])), 400, "not one text"),
        (binary(api, *sized(b"\x01\0\0\0\xff")), 400, "UTF-8"),
        (binary(api, {}), 422, "inputs"),
        *((binary(api, {}, length=n), 400, "from 0 to 2") for n in ("x", "-1", "3", "9" * 5000)),
    ]:
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text


@pytest.mark.only_on("torch")
def test_v2_mends_half_a_surrogate_pair(api):
    body = {"id": "\ud800", "inputs": [TEXT | {"data": ["\ud800"]}]}
    reply = api.http.post(INFER, content=json.dumps(body | {"parameters": {"result_length": 1}}))
    assert reply.json()["id"] == "\ufffd"


def test_a_v2_client_that_leaves_stops_its_work(api):
    before, parameters = completed(api), {"result_length": 8000, "ignore_eos": True}
    with api.unread(INFER, inputs=[TEXT | {"data": ["."]}], parameters=parameters):
        api.wait_for(lambda: api.metric("vllm:num_requests_running"))
    api.wait_until_idle()
    assert completed(api) == before
    assert '"path": "predict", "status": 499' in api.server.log()
