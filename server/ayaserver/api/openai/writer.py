"""What the replies, stream events and errors of completions and chats share."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from ayaserver.api.deltas import Delta, Scored, Usage
from ayaserver.api.openai.shared import SharedBody, StreamOptions
from ayaserver.api.wire import ReplyContext, json_line
from ayaserver.errors import RequestError
from ayaserver.text.decoding import Vocabulary

B = TypeVar("B", bound=SharedBody)

DONE = b"data: [DONE]\n\n"
IMPOSSIBLE = -9999.0  # JSON has no minus infinity
_LEAST_SUM = -1e30  # a long label can rightly score less than that

encode = msgspec.json.Encoder().encode


def event(payload: object) -> bytes:
    return b"data: %b\n\n" % json_line(payload)


def named_event(name: str, **fields: Any) -> bytes:
    return b"event: %b\n%b" % (name.encode(), event({"type": name, **fields}))


def token_logprobs(scored: Sequence[Scored], vocabulary: Vocabulary) -> list[dict[str, Any]]:
    def described(token: int, logprob: float) -> dict[str, Any]:
        return {
            "token": vocabulary.printable(token),
            "logprob": max(logprob, IMPOSSIBLE),
            "bytes": list(vocabulary.piece(token)),
        }

    return [
        described(entry.token, entry.logprobs.chosen)
        | {"top_logprobs": [described(*pair) for pair in entry.logprobs.top]}
        for entry in scored
        if entry.logprobs
    ]


def error_body(error: RequestError) -> dict[str, Any]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = kinds.get(error.status, usual)
    return {
        "error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}
    }


class ChoicesWriter(ABC, Generic[B]):
    """A reply with `choices`. A subclass says what a choice holds."""

    whole_object: ClassVar[str]
    event_object: ClassVar[str]

    def __init__(self, body: B, context: ReplyContext) -> None:
        self._body, self._context, self._vocabulary = body, context, context.vocabulary
        self._options = body.stream_options or StreamOptions()
        self._head = {
            "id": context.id,
            "object": self.event_object if body.stream else self.whole_object,
            "created": int(time.time()),
            "model": context.model,
            "system_fingerprint": context.system_fingerprint,
        }

    def choice(self, answer: Delta) -> object:
        """Encoded at once, because log-probabilities take far more room as objects."""
        return msgspec.Raw(encode(self._choice(answer, self._whole_content(answer))))

    def whole(self, choices: Sequence[Any]) -> bytes:
        return encode(self._head | {"choices": choices, "usage": self._final_usage()})

    def events(self, delta: Delta) -> bytes:
        chunk = {**self._head, "choices": [self._choice(delta, self._event_content(delta))]}
        if self._options.include_usage:
            continuous = self._options.continuous_usage_stats
            chunk["usage"] = _counts(self._context.usage()) if continuous else None
        return event(chunk)

    def ending(self) -> bytes:
        if not self._options.include_usage:
            return DONE
        return event(self._head | {"choices": [], "usage": self._final_usage()}) + DONE

    def failure(self, error: RequestError) -> bytes:
        return event(error_body(error)) + DONE

    @abstractmethod
    def _whole_content(self, answer: Delta) -> dict[str, Any]: ...

    @abstractmethod
    def _event_content(self, delta: Delta) -> dict[str, Any]: ...

    @abstractmethod
    def _logprobs(self, scored: list[Scored]) -> dict[str, Any]: ...

    def _choice(self, delta: Delta, content: dict[str, Any]) -> dict[str, Any]:
        if delta.label_logprobs:
            scores = {label: max(s, _LEAST_SUM) for label, s in delta.label_logprobs.items()}
            content = content | {"label_logprobs": scores, "label_tokens": delta.label_tokens}
        return {
            "index": delta.index,
            **content,
            "logprobs": None if delta.scored is None else self._logprobs(delta.scored),
            "finish_reason": delta.finish_reason,
        }

    def _final_usage(self) -> dict[str, Any]:
        usage = self._context.usage()
        return _counts(usage) | {
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }


def _counts(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.generated_tokens,
        "total_tokens": usage.prompt_tokens + usage.generated_tokens,
    }
