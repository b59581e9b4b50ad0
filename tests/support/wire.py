"""Sends bodies of any wire format through the service, to a backend that says a given text."""

import json

import pydantic
import pytest

from ayaserver.errors import RequestError
from tests.support.scripted import Scripted

CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Speaker(Scripted):
    """Gives one answer to every body of one wire format."""

    def __init__(self, kind, answer="Yes.", pretrained=None):
        super().__init__(pretrained or "hermes", reasoning_parser="auto")
        self.kind, self.answer = kind, answer

    def send(self, **body):
        self.answers = [self.answer]
        return self.post(self.kind, body)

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
