"""Sends bodies of any wire format through the service, to a backend that says a given text."""

import asyncio
import json

import pydantic
import pytest

from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.contract import Capacity, Logprobs, Output, Stats
from ayaserver.errors import RequestError
from ayaserver.settings import Settings
from ayaserver.text.tokenizer import Tokenizer
from tests.support.dialects import speaking
from tests.support.front import described

EOS = 2
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Speaker:
    stats = Stats

    def __init__(self, kind, answer="Yes.", pretrained=None):
        self.kind, self.answer, self.pretrained = kind, answer, pretrained or speaking("hermes")
        self.service = Service(Settings())
        capacity = Capacity(max_model_len=4096, kv_block_tokens=64, kv_blocks=64)
        checkpoint = described(eos_token_ids=(EOS,), vocab_size=len(self.pretrained))
        self.service.attach(self, capacity, Tokenizer(self.pretrained, "auto"), checkpoint)

    async def generate(self, request_id, prompt, sampling):
        self.prompt, self.sampling = prompt, sampling
        said = [*self.pretrained.encode(self.answer, add_special_tokens=False), EOS]
        for count, token in enumerate(said[: sampling.max_tokens], 1):
            reason = "stop" if token == EOS else "length" if count == sampling.max_tokens else None
            scores = None if sampling.logprobs is None else [Logprobs(-0.5, [(token, -0.5)])]
            yield Output(token_ids=[token], finish_reason=reason, logprobs=scores, cached_tokens=3)

    def send(self, **body):
        self.record = Record("", self.kind.id_prefix)

        async def parts():
            self.reply = await self.service.answer(
                self.kind, json.dumps(body).encode(), self.record
            )
            return [part async for part in self.reply.parts()]

        return b"".join(asyncio.run(parts()))

    def refusal(self, **body):
        with pytest.raises(RequestError) as refused:
            self.send(**body)
        assert refused.value.status == 400
        return refused.value


def named_events(stream):
    """The data of each event, whose name must be its type."""
    *events, rest = stream.decode().split("\n\n")
    assert not rest
    for event in events:
        name, data = event.split("\n")
        data = json.loads(data.removeprefix("data: "))
        assert name == f"event: {data['type']}"
        yield data


def strictly(kind, value, extras=()):
    """Validate against an SDK's type, with no coercion, and no unknown field but `extras`."""
    parsed = pydantic.TypeAdapter(kind).validate_json(json.dumps(value), strict=True)
    assert set(_unknown(parsed)) <= set(extras)
    return parsed


def _unknown(value):
    if isinstance(value, pydantic.BaseModel):
        yield from value.model_extra
        value = list(vars(value).values())
    if isinstance(value, list):
        for each in value:
            yield from _unknown(each)
