"""What running a request yields, and what every wire format is written from."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from ayaserver.contract import FinishReason, Logprobs
from ayaserver.text.answer import Call


class Scored(Struct, gc=False):
    token: int
    offset: int  # where it starts in the choice's text
    logprobs: Logprobs | None  # a prompt's first token has none


class Delta(Struct, kw_only=True):
    """What a choice gained from one output of the backend."""

    index: int
    text: str
    reasoning: str = ""
    calls: Sequence[Call] = ()
    scored: list[Scored] | None = None  # only if log-probabilities were asked for
    label_logprobs: dict[str, float] | None = None
    finish_reason: FinishReason | Literal["tool_calls"] | None


class Usage(Struct, frozen=True, kw_only=True):
    prompt_tokens: int  # each prompt counts once, however many answers it gets
    cached_tokens: int
    generated_tokens: int


def joined(deltas: Sequence[Delta]) -> Delta:
    """All of one choice's deltas as one."""
    last = deltas[-1]
    return Delta(
        index=last.index,
        text="".join(delta.text for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=[call for delta in deltas for call in delta.calls],
        scored=None if last.scored is None else [s for d in deltas for s in d.scored or ()],
        label_logprobs=last.label_logprobs,
        finish_reason=last.finish_reason,
    )
