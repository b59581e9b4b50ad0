import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ayaserver.api import limits
from tests.support.api import COMPLETIONS

ENDLESS = {"prompt": ".", "max_tokens": 8000, "ignore_eos": True, "logit_bias": {0: -100}}


def schema(value):
    return {"type": "json_schema", "json_schema": {"name": "hard", "schema": value}}


@pytest.fixture(autouse=True)
def leaves_the_engine_idle(api):
    yield
    api.wait_until_idle()
    assert "Traceback" not in api.server.log()


def aborted(api):
    return api.metric("vllm:request_success_total", finished_reason="abort")


def wait_for_engine(api, running, waiting):
    names = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    api.wait_for(lambda: [api.metric(name) for name in names] == [running, waiting])


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_work(api, stream, n):
    before = aborted(api)
    with api.unread(**ENDLESS, stream=stream, n=n):
        wait_for_engine(api, running=n, waiting=0)
        assert api.metric("vllm:kv_cache_usage_perc") > 0
    api.wait_until_idle()
    assert aborted(api) == before + n


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gives_429_until_a_queued_client_leaves(api, stream):
    with api.unread(**ENDLESS, n=8):
        wait_for_engine(api, running=8, waiting=0)
        with api.unread(**ENDLESS, n=8, stream=stream):
            wait_for_engine(api, running=8, waiting=8)
            reply = api.post(prompt=".", stream=stream)
            assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
        wait_for_engine(api, running=8, waiting=0)
    api.wait_until_idle()
    assert api.post(prompt=".", max_tokens=1, n=16).status_code == 200


def test_a_client_that_does_not_read_holds_up_nobody(api):
    with api.unread(**ENDLESS, stream=True, logprobs=20, n=4):
        wait_for_engine(api, running=4, waiting=0)
        assert api.whole(**ENDLESS | {"max_tokens": 50})["usage"]["completion_tokens"] == 50


@pytest.mark.parametrize("path", [COMPLETIONS, "/v2/models/tiny/infer"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_gets_a_413(api, path, chunked):
    body = b" " * (limits.BODY_BYTES + 1)
    reply = api.http.post(path, content=iter([body]) if chunked else body)
    assert reply.status_code == 413 and f"the limit is {limits.BODY_BYTES}" in reply.text
    assert path != COMPLETIONS or reply.json()["error"]["code"] == "body_too_large"


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "word " * 400_000},
        {"messages": [{"role": "user", "content": "word " * 400_000}]},
        {"prompt": "a" * 9000, "response_format": schema({"pattern": "^((a{999}){999}){999}$"})},
    ],
    ids=["prompt", "chat", "schema"],
)
def test_probes_answer_while_a_heavy_request_is_handled(api, fields):
    """Had it blocked the event loop, one probe would have waited for nearly all of it."""
    body, path = json.dumps(fields), "chat/completions" if "messages" in fields else "completions"
    with ThreadPoolExecutor(1) as pool:
        heavy, waits = pool.submit(api.http.post, f"/openai/v1/{path}", content=body), []
        while not heavy.done():
            started = time.monotonic()
            assert api.http.get("/v2/health/ready").status_code == 200
            waits.append(time.monotonic() - started)
            time.sleep(0.01)
    assert heavy.result().json()["error"]["code"] == "context_length_exceeded"
    assert max(waits) < max(0.5, heavy.result().elapsed.total_seconds() / 2)
