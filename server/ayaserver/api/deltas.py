"""What running a request yields, and what every wire format is written from."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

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
    calls: Sequence[Call] = ()  # one whose index has come before continues those arguments
    in_call: bool = False  # the last call so far is not whole
    scored: list[Scored] | None = None  # only if log-probabilities were asked for
    label_logprobs: dict[str, float] | None = None
    label_tokens: dict[str, int] | None = None  # how many each label has
    stop_string: str | None = None  # the one that ended the answer
    finish_reason: FinishReason | Literal["tool_calls"] | None


class Usage(Struct, frozen=True, kw_only=True):
    prompt_tokens: int  # each prompt counts once, however many answers it gets
    cached_tokens: int
    generated_tokens: int
    reasoning_tokens: int = 0  # of those generated


def joined(deltas: Sequence[Delta]) -> Delta:
    """All of one choice's deltas as one."""
    last = deltas[-1]
    return Delta(
        index=last.index,
        text="".join(delta.text for delta in deltas),
        reasoning="".join(delta.reasoning for delta in deltas),
        calls=_whole_calls(call for delta in deltas for call in delta.calls),
        in_call=last.in_call,
        scored=None if last.scored is None else [s for d in deltas for s in d.scored or ()],
        label_logprobs=last.label_logprobs,
        label_tokens=last.label_tokens,
        stop_string=last.stop_string,
        finish_reason=last.finish_reason,
    )


def _whole_calls(pieces: Iterable[Call]) -> list[Call]:
    calls = (list(same) for _, same in groupby(pieces, lambda piece: piece.index))
    return [replace(c[0], arguments="".join(piece.arguments for piece in c)) for c in calls]
