"""KServe's `predict`, with the body of Wikimedia's `llm` server."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from ayaserver.api.deltas import Delta
from ayaserver.api.openai.completions import CompletionBody, CompletionWriter, completion_request
from ayaserver.api.openai.fields import read_fields
from ayaserver.api.openai.shared import Fraction, Positive
from ayaserver.api.openai.writer import encode
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Request
from ayaserver.api.wire import MakeWriter, WireFormat

# The reply has room for one text, and nothing else.
_FIXED = {"n": 1, "stream": False, "logprobs": None, "score_labels": None}


class PredictBody(CompletionBody, kw_only=True):
    """Its defaults are the way that that server samples."""

    prompt: str
    result_length: Positive = 100
    top_k: Annotated[int, Meta(ge=-1)] = 50
    top_p: Fraction = 0.9
    echo: bool = True


class PredictWriter(CompletionWriter):
    def choice(self, answer: Delta) -> str:
        return answer.text

    def whole(self, choices: Sequence[Any]) -> bytes:
        return encode({"model_name": self._context.model, "response": choices[0]})


def _read(given: dict[str, Any]) -> tuple[Request, MakeWriter]:
    body, unknown = read_fields(PredictBody, given)
    for name, value in _FIXED.items():
        if getattr(body, name) != value:
            raise unsupported(name, "Use the completions route.")
    if body.max_tokens is None:
        body.max_tokens = body.result_length
    return completion_request(body, unknown), partial(PredictWriter, body)


PREDICT = WireFormat(id_prefix="cmpl", read=_read, error_body=lambda error: {"error": str(error)})
