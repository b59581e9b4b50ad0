"""A wire format is only a reader and a writer: here is one that shares nothing with OpenAI's."""

import asyncio
import json

import httpx
import pytest

from ayaserver.api import formats
from ayaserver.api.request import Chat, FieldNames, Message, Request
from ayaserver.api.wire import WireFormat
from ayaserver.contract import Output
from ayaserver.errors import GenerationError
from tests.support.front import front

PATH = "/v1/lines"


class LineWriter:
    def __init__(self, context):
        self.context, self.written = context, 0

    def choice(self, answer):
        return answer.text

    def whole(self, choices):
        return json.dumps(
            [self.context.id[:5], choices, self.context.usage().prompt_tokens]
        ).encode()

    def events(self, delta):
        self.written += 1
        return f"{self.written}: {delta.text}\n".encode()

    def ending(self):
        return b"end\n"

    def failure(self, error):
        return f"after {self.written}: {error}\n".encode()


def read(body):
    messages = [
        Message(place=f"lines.{role}", role=role, text=text) for role, text in body["lines"].items()
    ]
    request = Request(
        input=Chat(messages=messages),
        names=FieldNames(input="lines", max_tokens="budget"),
        max_tokens=body.get("budget"),
        stream=body.get("live", False),
    )
    return request, LineWriter


@pytest.fixture
def post(model, monkeypatch):
    kind = WireFormat(id_prefix="line", read=read, error_body=lambda e: {str(e.param): str(e)})
    monkeypatch.setitem(formats.BY_PATH, PATH, kind)

    async def send(body, key, generate):
        async with (
            front(model, api_key="sesame") as served,
            httpx.AsyncClient(base_url=served.url, trust_env=False) as client,
        ):
            served.backend.generate = generate or served.backend.generate
            headers = {"authorization": f"Bearer {key}"}
            return await client.post(f"/openai{PATH}", json=body, headers=headers)

    def run(key="sesame", generate=None, **fields):
        return asyncio.run(send({"lines": {"user": "Hello"}} | fields, key, generate))

    return run


def test_it_writes_whole_replies_and_streams(post, model):
    text = model.tokenizer.vocabulary.printable(70)
    assert post().json() == ["line-", [text], 11]
    assert post(live=True).text == f"1: {text}\nend\n"


def test_it_ends_a_failed_stream_in_its_own_way(post):
    async def generate(*_):
        yield Output(token_ids=[70])
        raise GenerationError("no")

    assert post(live=True, generate=generate).text.endswith("\nafter 1: no\n")


def test_errors_have_its_shape_and_its_names(post):
    assert "lower 'budget'" in post(budget=2**20).json()["lines"]
    stray = post(lines={"user": "Hello", "tool": "Rain"})
    assert "lines.tool is a tool's result" in stray.json()["lines.tool"]
    assert "API key" in post(key="wrong").json()["None"]
