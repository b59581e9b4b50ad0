"""OpenAI's completions."""

from functools import partial
from typing import Any

from ayaserver.api import limits
from ayaserver.api.deltas import Delta, Scored
from ayaserver.api.openai.fields import read_fields
from ayaserver.api.openai.shared import Alternatives, SharedBody, shared_fields
from ayaserver.api.openai.writer import IMPOSSIBLE, ChoicesWriter, error_body
from ayaserver.api.request import FieldNames, Prompts, Request
from ayaserver.api.wire import MakeWriter, WireFormat
from ayaserver.errors import RequestError

_DEFAULT_MAX_TOKENS = 16  # OpenAI's


class CompletionBody(SharedBody, kw_only=True):
    prompt: str | list[int | str | list[int]]
    echo: bool = False
    logprobs: Alternatives | None = None
    add_special_tokens: bool = True


def completion_request(body: CompletionBody, unknown: list[str]) -> Request:
    return Request(
        input=Prompts(items=_items(body), add_special_tokens=body.add_special_tokens),
        names=FieldNames(input="prompt"),
        default_max_tokens=_DEFAULT_MAX_TOKENS,
        echo=body.echo,
        logprobs=body.logprobs,
        **shared_fields(body, unknown),
    )


def _items(body: CompletionBody) -> list[Any]:
    """Each item is a text, or a list of token ids."""
    if isinstance(body.prompt, str):
        return [body.prompt]
    kinds = set(map(type, body.prompt))
    if kinds <= {int}:
        return [body.prompt]
    if int in kinds:
        raise RequestError(
            "'prompt' must be a text, a list of token ids, or a list of either.", param="prompt"
        )
    count = len(body.prompt)
    if count > limits.PROMPTS or count * body.n > limits.SEQUENCES:
        raise RequestError(
            f"The request has {count} prompts with 'n' of {body.n}. The limit is "
            f"{limits.PROMPTS} prompts and {limits.SEQUENCES} answers: send several requests.",
            param="prompt",
            code="limit_exceeded",
        )
    return body.prompt


class CompletionWriter(ChoicesWriter[CompletionBody]):
    whole_object = event_object = "text_completion"

    def _whole_content(self, answer: Delta) -> dict[str, Any]:
        return {"text": answer.text}

    def _event_content(self, delta: Delta) -> dict[str, Any]:
        return {"text": delta.text}

    def _logprobs(self, scored: list[Scored]) -> dict[str, Any]:
        return {
            "tokens": [self._vocabulary.printable(entry.token) for entry in scored],
            "token_logprobs": [
                max(entry.logprobs.chosen, IMPOSSIBLE) if entry.logprobs else None
                for entry in scored
            ],
            "top_logprobs": [self._alternatives(entry) for entry in scored],
            "text_offset": [entry.offset for entry in scored],
        }

    def _alternatives(self, entry: Scored) -> dict[str, float] | None:
        """The best tokens and the chosen one. Of two that are spelled alike, the better stays."""
        if entry.logprobs is None:
            return None
        named: dict[str, float] = {}
        for token, logprob in (*entry.logprobs.top, (entry.token, entry.logprobs.chosen)):
            named.setdefault(self._vocabulary.printable(token), max(logprob, IMPOSSIBLE))
        return named


def _read(given: dict[str, Any]) -> tuple[Request, MakeWriter]:
    body, unknown = read_fields(CompletionBody, given)
    return completion_request(body, unknown), partial(CompletionWriter, body)


COMPLETIONS = WireFormat(id_prefix="cmpl", read=_read, error_body=error_body)
