"""Who gets in, and what is shown to those without a key."""

import asyncio
import contextlib

import httpx
import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from ayaserver.api.callers import Caller
from ayaserver.api.http import routes
from ayaserver.api.service import Service
from ayaserver.settings import Settings
from tests.support.front import OneToken, attach, front

KEY = {"authorization": "Bearer sk-night-1"}
PAGE = {"origin": "https://pages.example"}
ADAPTERS = (("legal", "folder"), ("support", "other"))


@pytest.fixture
def serve(model):
    def client(loopback_only=True, **settings):
        service, app = Service(Settings(**settings)), FastAPI()
        attach(service, OneToken(), model.tokenizer)
        routes.install(app, service, loopback_only=loopback_only)
        return TestClient(app, "http://localhost:8080")

    return client


@pytest.fixture
def keys(tmp_path):
    (tmp_path / "keys").write_text("nightly:sk-night-1\nchat:sk-chat-1")
    return str(tmp_path / "keys")


def ask(client, headers=None, **fields):
    return client.post("/v1/completions", json={"prompt": "."} | fields, headers=headers)


def samples(reply, name):
    families = text_string_to_metric_families(reply.text)
    return [sample for family in families for sample in family.samples if sample.name == name]


def lines(caplog):
    return [record.fields for record in caplog.records if record.message == "request"]


@pytest.mark.parametrize("loopback_only", [True, False])
@pytest.mark.parametrize(
    "headers",
    [
        PAGE,
        {"origin": "null"},
        {"origin": "http://localhost:3000"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", **PAGE},
    ],
)
def test_another_sites_page_needs_a_key(serve, headers, loopback_only):
    client = serve(loopback_only)
    for reply in (ask(client, headers), client.get("/metrics", headers=headers)):
        assert (reply.status_code, reply.json()["error"]["code"]) == (403, "forbidden_origin")
        assert "--api_key" in reply.text and "--allowed_origins" in reply.text
    assert ask(serve(loopback_only, api_key="sk-night-1"), headers | KEY).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://localhost:8080"},
        {"sec-fetch-site": "none"},
        {"sec-fetch-site": "same-origin", "origin": "https://before.a.proxy.example"},
        *({"host": host} for host in ("LocalHost.", "127.0.0.2:1", "[::1]:80", "0.0.0.0:8080")),
    ],
)
def test_the_servers_own_page_and_names_get_in(serve, headers):
    assert ask(serve(), headers).status_code == 200


@pytest.mark.parametrize("host", ["pages.example:8080", "localhost.example", "192.0.2.1", "[x"])
def test_a_foreign_host_is_refused_on_loopback_without_a_key(serve, host):
    headers = {"host": host, "origin": f"http://{host}", "sec-fetch-site": "same-origin"}
    reply = ask(serve(), headers)
    assert (reply.status_code, reply.json()["error"]["code"]) == (403, "forbidden_host")
    assert "--allowed_hosts" in reply.text
    assert ask(serve(loopback_only=False), headers).status_code == 200
    assert ask(serve(api_key="sk-night-1"), headers | KEY).status_code == 200


def test_the_ways_out_work(serve):
    assert ask(serve(allowed_hosts=("aya.example",)), {"host": "Aya.example:80"}).status_code == 200
    for key in (None, "sk-night-1"):
        client = serve(allowed_origins=(PAGE["origin"],), api_key=key)
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "a"}
        preflight = client.options("/v1/completions", headers=PAGE | asking)
        for reply in (preflight, ask(client, PAGE | KEY)):
            assert reply.status_code == 200
            assert reply.headers["access-control-allow-origin"] == PAGE["origin"]
        assert ask(client, {"origin": "https://other.example"}).status_code == (401 if key else 403)


def test_the_key_may_come_as_anthropics_clients_send_it(serve, keys):
    client = serve(api_keys_file=keys)
    assert ask(client, {"x-api-key": "sk-chat-1", "authorization": "Bearer x"}).status_code == 200
    assert ask(client, {"x-api-key": "sk-chat-2"}).status_code == 401


def test_metrics_without_a_key_are_totals(serve, keys):
    client, name = serve(api_keys_file=keys), "vllm:generation_tokens_total"
    ask(client, KEY, n=2)
    ask(client, {"x-api-key": "sk-chat-1"})
    for headers in ({}, {"authorization": "Bearer wrong"}):
        reply = client.get("/metrics", headers=headers)
        assert [sample.value for sample in samples(reply, name)] == [3]
        assert "key=" not in reply.text
    by_key = samples(client.get("/metrics", headers=KEY), name)
    assert {s.labels["key"]: s.value for s in by_key} == {"": 0, "nightly": 2, "chat": 1}


@pytest.mark.parametrize("path", ["/v1/models/{}", "/openai/v1/models/{}", "/v2/models/{}/ready"])
def test_an_adapter_cannot_be_told_from_a_guess_without_a_key(serve, keys, path):
    client = serve(api_keys_file=keys, lora_modules=ADAPTERS)
    real, guess = (client.get(path.format(name)) for name in ("legal", "guess"))
    assert real.status_code == guess.status_code != 200
    assert real.text.replace("legal", "guess") == guess.text
    assert "support" not in guess.text
    assert client.get("/v1/models/legal", headers=KEY).json()["parent"] == "model"


def test_adapters_in_use_are_reported_to_those_with_a_key(model, keys):
    async def in_use(client, headers):
        [info] = samples(await client.get("/metrics", headers=headers), "vllm:lora_requests_info")
        assert info.labels["max_lora"] == "2" and info.value > 10**9
        return info.labels["running_lora_adapters"], info.labels["waiting_lora_adapters"]

    async def main():
        async with (
            front(model, api_keys_file=keys, lora_modules=ADAPTERS) as served,
            httpx.AsyncClient(base_url=served.url, trust_env=False) as client,
            asyncio.timeout(60),
        ):
            waiting = asyncio.create_task(ask(client, KEY, model="legal", ignore_eos=True))
            while not served.backend.open:
                await asyncio.sleep(0.01)
            served.backend.endless_outputs = 1
            body = {"prompt": ".", "model": "support", "ignore_eos": True, "stream": True}
            async with client.stream("POST", "/v1/completions", json=body, headers=KEY):
                assert await in_use(client, KEY) == ("support", "legal")
                assert await in_use(client, {}) == ("", "")
            waiting.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await waiting
            while await in_use(client, KEY) != ("", ""):
                await asyncio.sleep(0.01)

    asyncio.run(main())


def test_end_users_share_no_prefixes_unless_a_salt_says_so():
    for caller in (Caller(), Caller("chat")):
        users = [(), ("a", ""), ("b", ""), ("", "a"), ("a", "b")]
        assert len({caller.salt("a"), *(caller.salt("", user) for user in users)}) == 6
        assert len({caller.salt("team", user) for user in users}) == 1
        assert caller.salt("", ("", "")) == caller.salt("")


def test_every_name_answers_and_only_an_adapter_is_logged_as_one(serve, caplog):
    caplog.set_level("INFO", "ayaserver")
    alias = "publishers/ns/models/aya"
    client = serve(model_aliases=(alias,), lora_modules=ADAPTERS[:1])
    listed = client.get("/v1/models").json()["data"]
    parents = [(each["id"], each.get("parent")) for each in listed]
    assert parents == [("model", None), (alias, None), ("legal", "model")]
    for each in listed:
        reply = ask(client, model=each["id"]).json()
        assert reply["model"] == each["id"]
        assert reply["system_fingerprint"] == each["system_fingerprint"] is not None
    assert [line.get("adapter") for line in lines(caplog)] == [None, None, "legal"]
    body = {"prompt": ".", "model": "model"}
    assert client.post(f"/v1/models/{alias}:predict", json=body).status_code == 200
    assert client.post("/v1/models/legal:predict", json=body).status_code == 400
    assert client.post("/tokenize", json=body | {"model": alias}).status_code == 200
    keyed = serve(model_aliases=(alias,), api_key="sesame")
    assert keyed.get(f"/v1/models/{alias}").json()["ready"]


def test_what_was_cut_from_a_prompt_is_in_the_header_and_the_log(serve, caplog):
    caplog.set_level("INFO", "ayaserver")
    client, fields = serve(), {"truncate_prompt_tokens": 10, "add_special_tokens": False}
    for stream in (False, True):
        reply = ask(client, prompt="a" * 30, stream=stream, **fields)
        assert reply.headers["x-truncated-tokens"] == "20"
    assert "x-truncated-tokens" not in ask(client, **fields).headers
    assert [line.get("truncated_tokens") for line in lines(caplog)] == [20, 20, None]


def test_an_unknown_route_is_logged_and_counted(serve, caplog):
    caplog.set_level("INFO", "ayaserver")
    client = serve(unlogged_paths=("/version",))
    client.post("/v1/embed%0Adings?token=secret", headers={"user-agent": "old-client/1"})
    client.get("/v1/completions")
    client.get("/version")
    assert client.post("/ping").status_code == client.get("/ping").status_code == 200
    first, second = lines(caplog)
    expected = {"method": "POST", "path": "/v1/embed\ndings", "user_agent": "old-client/1"}
    assert (expected | {"status": 404, "error": "unknown_route"}).items() <= first.items()
    assert (second["method"], second["status"]) == ("GET", 405)
    metrics = client.get("/metrics")
    counts = {s.labels["status"]: s.value for s in samples(metrics, "ayaserver_requests_total")}
    assert (counts["404"], counts["405"]) == (2, 1) and "embed" not in metrics.text


def test_each_value_of_the_key_flag_gets_in(serve):
    client = serve(api_key="old", other_api_keys=("new",))
    statuses = [ask(client, {"x-api-key": key}).status_code for key in ("old", "new", "old new")]
    assert statuses == [200, 200, 401]
