"""Timings and failures that a real engine cannot be made to produce on demand."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from fastapi import FastAPI

from ayaserver.api import limits
from ayaserver.api.http import routes
from ayaserver.api.http.send_buffer import SendBuffer
from ayaserver.api.service import Service
from ayaserver.contract import Logprobs, Output, Stats
from ayaserver.errors import EngineDeadError, GenerationError, RequestError
from ayaserver.settings import Settings
from tests.support.front import attach


class Scripted:
    """A backend that plays a list of outputs and errors, and then waits."""

    stats = Stats

    def __init__(self, script):
        self.script, self.read, self.open = script, 0, 0

    async def generate(self, request_id, prompt, sampling):
        self.open += 1
        try:
            for step in self.script:
                await asyncio.sleep(0)
                if isinstance(step, Exception):
                    raise step
                self.read += 1
                yield step
            await asyncio.Event().wait()
        finally:
            self.open -= 1


@pytest.fixture
def post(model):
    """Send one completion through the app. The client stops reading after `reads` messages."""

    def run(script, *, reads=10**6, body_ends=True, send_seconds=0, **fields):
        backend, service, app, sent = Scripted(script), Service(Settings()), FastAPI(), []
        attach(service, backend, model.tokenizer)
        routes.install(app, service)
        body = json.dumps({"prompt": "."} | fields).encode()
        incoming = [{"type": "http.request", "body": body, "more_body": not body_ends}]

        async def receive():
            return incoming.pop() if incoming else await asyncio.Event().wait()

        async def send(message):
            if len(sent) >= reads:
                await asyncio.Event().wait()
            if send_seconds:
                await asyncio.sleep(send_seconds)
            sent.append(message)

        async def main():
            scope = {"type": "http", "method": "POST", "path": "/v1/completions", "headers": []}
            await app(scope, receive, send)
            assert backend.open == 0

        asyncio.run(main())
        text = b"".join(message.get("body", b"") for message in sent).decode()
        return SimpleNamespace(status=sent[0]["status"], text=text, outputs_read=backend.read)

    return run


@pytest.fixture
def spell(model):
    return lambda text, **rest: Output(token_ids=model.tokenizer.encode(text, False), **rest)


def events(reply):
    *payloads, done = [line.removeprefix("data: ") for line in reply.text.splitlines() if line]
    assert done == "[DONE]"
    return [json.loads(payload) for payload in payloads]


def test_each_output_is_one_event_on_one_line(post, spell):
    script = [spell("a\u2028\x85"), Output(token_ids=[299]), spell("b", finish_reason="length")]
    texts = [event["choices"][0]["text"] for event in events(post(script, stream=True))]
    assert texts == ["a\u2028\x85", "", "b"]


def test_tokens_after_a_stop_string_in_the_same_output_do_not_count(post, spell):
    reply = json.loads(post([spell("ab;cd", finish_reason="length")], stop=";").text)
    [choice] = reply["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("ab", "stop")
    assert reply["usage"]["completion_tokens"] == 3


def test_minus_infinity_stays_a_number(post, spell):
    output = spell("a", logprobs=[Logprobs(float("-inf"), [])], finish_reason="length")
    [choice] = json.loads(post([output], logprobs=0).text)["choices"]
    assert choice["logprobs"]["token_logprobs"] == [-9999]


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize(
    ("error", "status"),
    [(RequestError("no"), 400), (GenerationError("no"), 500), (EngineDeadError("no"), 503)],
)
def test_a_failure_is_a_status_until_a_stream_has_begun(post, spell, error, status, n):
    assert post([error], stream=True, n=n).status == status
    assert post([spell("a"), error], n=n).status == status
    assert events(post([spell("a"), error], stream=True, n=n))[-1]["error"]["message"] == "no"


def test_a_bug_is_logged_and_not_shown(post, caplog):
    reply = post([KeyError("internal detail")])
    assert reply.status == 500
    assert "internal detail" in caplog.text and "internal detail" not in reply.text


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("limit", ["UNREAD_BYTES", "UNREAD_BYTES_IN_ALL"])
def test_little_is_kept_for_a_client_that_stops_reading(post, spell, monkeypatch, limit, n):
    monkeypatch.setattr(limits, limit, 2**16)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.3)
    assert post([spell("a")] * 5000, reads=5, stream=True, n=n).outputs_read < 500
    assert SendBuffer._in_all == 0


def test_a_client_that_falls_behind_is_told(post, spell, monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_BYTES", 2000)
    reply = post([spell("a")] * 5000, send_seconds=0.2, stream=True)
    assert events(reply)[-1]["error"]["code"] == "client_too_slow"


def test_a_body_that_never_ends_is_refused(post, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    assert post([], body_ends=False).status == 408


def test_a_reply_too_large_to_hold_is_refused(post):
    reply = post([], max_tokens=200_000, logprobs=20)
    assert (reply.status, json.loads(reply.text)["error"]["code"]) == (400, "limit_exceeded")


def test_a_request_that_is_abandoned_in_the_queue_logs_its_wait(model, caplog):
    backend, service = Scripted([]), Service(Settings())
    attach(service, backend, model.tokenizer, 256)

    async def main():
        waiting = asyncio.create_task(service.predict({"prompt": "."}))
        while not (backend.open or waiting.done()):
            await asyncio.sleep(0)
        await asyncio.sleep(0.06)
        waiting.cancel()
        await asyncio.wait([waiting])

    with caplog.at_level("INFO", "ayaserver"):
        asyncio.run(main())
    line = caplog.records[-1].fields
    assert line["status"] == 499 and "prefill_seconds" not in line
    assert 0.05 <= line["queue_seconds"] <= line["seconds"]
