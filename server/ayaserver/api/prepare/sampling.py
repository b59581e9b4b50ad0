"""The one place where a request becomes the `Sampling` that a backend takes."""

import hashlib
from typing import NamedTuple, TypeVar

from ayaserver.api.callers import Caller
from ayaserver.api.prepare.answers import AnswerPlan
from ayaserver.api.prepare.labels import Labels
from ayaserver.api.prepare.served import ServedModel, check_ids
from ayaserver.api.request import Request
from ayaserver.contract import MIN_TEMPERATURE, Sampling

T = TypeVar("T")

_PREDICTION_CHARACTERS = 2**18  # the rest is not looked in


class Owner(NamedTuple):
    """Whose sequences these are, and which adapter answers them."""

    caller: Caller
    request_id: str
    adapter: str


class SamplingBuilder:
    """Checks and works out once what all of a request's sequences share."""

    def __init__(
        self, request: Request, model: ServedModel, owner: Owner, answer: AnswerPlan, labels: Labels
    ) -> None:
        check_ids(request.stop_token_ids, "stop_token_ids", model)
        check_ids(request.logit_bias, "logit_bias", model)
        self._request, self._owner, self._labels = request, owner, labels
        self._grammar = answer.grammar
        eos = () if request.ignore_eos else model.eos_token_ids
        self._stop_token_ids = tuple(sorted({*eos, *answer.stop_token_ids}))
        usual = self._usual = model.generation
        top_k = _sent_or(request.top_k, usual.top_k)
        self._top_k = top_k if 0 < top_k < model.vocab_size else 0
        self._top_p = _sent_or(request.top_p, usual.top_p)
        temperature = _sent_or(request.temperature, usual.temperature)
        greedy = temperature < MIN_TEMPERATURE or self._top_p == 0
        self._temperature = 0.0 if greedy else temperature
        self._prediction = _prediction(request.prediction, model)
        self._salt = owner.caller.salt(request.cache_salt, request.end_user)

    def build(self, max_tokens: int, choice: int) -> Sampling:
        """`choice` counts the answers to one prompt."""
        request, owner, scoring = self._request, self._owner, bool(self._labels)
        return Sampling(
            max_tokens=0 if scoring else max_tokens,
            min_tokens=0 if scoring else request.min_tokens,
            temperature=self._temperature,
            top_k=self._top_k,
            top_p=self._top_p or 1.0,
            min_p=_sent_or(request.min_p, self._usual.min_p),
            seed=None if scoring else _choice_seed(request.seed, choice),
            presence_penalty=request.presence_penalty,
            frequency_penalty=request.frequency_penalty,
            repetition_penalty=_sent_or(request.repetition_penalty, self._usual.repetition_penalty),
            logit_bias=request.logit_bias,
            stop_token_ids=self._stop_token_ids,
            logprobs=request.logprobs,
            prompt_logprobs=request.logprobs if request.echo else None,
            json_schema=self._grammar.json_schema,
            grammar=self._grammar.lark,
            grammar_field=self._grammar.field,
            prediction=self._prediction,
            labels=self._labels,
            priority=owner.caller.priority(request.priority),
            key=owner.caller.name,
            group=owner.request_id,
            cache_salt=self._salt,
            adapter=owner.adapter,
        )


def _sent_or(sent: T | None, usual: T) -> T:
    return usual if sent is None else sent


def _prediction(text: str | None, model: ServedModel) -> tuple[int, ...]:
    if not (text and model.reads_predictions):
        return ()
    tokens = model.tokenizer.encode(text[:_PREDICTION_CHARACTERS], False)
    return tuple(token for token in tokens[: model.max_model_len] if token < model.vocab_size)


def _choice_seed(seed: int | None, choice: int) -> int | None:
    """Hashed, since with `seed + choice` the seeds 1 and 2 would share most of their answers."""
    if seed is None:
        return None
    if choice:
        seed = int.from_bytes(hashlib.sha256(f"{seed}/{choice}".encode()).digest())
    return seed % 2**63
