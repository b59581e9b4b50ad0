"""`score_labels`: from the request's texts to the tokens that a backend scores."""

from typing import NoReturn

from ayaserver.api import limits
from ayaserver.api.prepare.constraints import Grammar
from ayaserver.api.prepare.prompts import encode_label
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Request
from ayaserver.errors import RequestError
from ayaserver.text.tokenizer import Tokenizer

Labels = tuple[tuple[int, ...], ...]


def label_tokens(request: Request, tokenizer: Tokenizer) -> Labels:
    labels, total = [], 0
    for index, text in enumerate(request.score_labels):
        if not (tokens := encode_label(request, text, tokenizer, limits.LABEL_TOKENS)):
            message = f"'score_labels[{index}]' is empty: a label needs at least one token."
            raise RequestError(message, param="score_labels", code="invalid_value")
        if (total := total + len(tokens)) > limits.LABEL_TOKENS:
            _refuse_size()
        labels.append(tuple(tokens))
    return tuple(labels)


def check_scoring(request: Request, labels: Labels, grammar: Grammar, prompts: int) -> None:
    conflicts = {
        "n": request.n > 1,
        "echo": request.echo,
        "logprobs": request.logprobs is not None,
        grammar.field: grammar.lark or grammar.json_schema,
    }
    for name in (name for name, conflict in conflicts.items() if conflict):
        raise unsupported(name, "With 'score_labels', nothing is generated.")
    if prompts * sum(map(len, labels)) > limits.LABEL_TOKENS:
        _refuse_size()


def without_effect(request: Request) -> list[str]:
    """Callers who send these expect them to change the answer, and they change no score."""
    asked = {
        "logit_bias": request.logit_bias,
        "presence_penalty": request.presence_penalty,
        "frequency_penalty": request.frequency_penalty,
        "repetition_penalty": request.repetition_penalty not in (None, 1),
        "min_tokens": request.min_tokens,
        "stop": request.stop,
        "stop_token_ids": request.stop_token_ids,
    }
    return [name for name, value in asked.items() if value] if request.score_labels else []


def _refuse_size() -> NoReturn:
    raise RequestError(
        f"The labels' tokens, counted once for each prompt, are over {limits.LABEL_TOKENS}. Send "
        "several requests.",
        param="score_labels",
        code="limit_exceeded",
    )
