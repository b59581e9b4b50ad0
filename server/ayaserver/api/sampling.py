"""A request's sampling fields, as a backend takes them."""

import hashlib

from ayaserver.api.requests import GenerationRequest
from ayaserver.api.served import ServedModel, check_ids
from ayaserver.contract import MIN_TEMPERATURE, Sampling
from ayaserver.errors import RequestError

_PREDICTION_CHARACTERS = 2**18  # the rest is not looked in


def shared_sampling(
    request: GenerationRequest, model: ServedModel, logprobs: int | None, echo: bool
) -> Sampling:
    check_ids(request.stop_token_ids, "stop_token_ids", model)
    eos = () if request.ignore_eos else model.eos_token_ids
    greedy = request.temperature < MIN_TEMPERATURE or request.top_p == 0
    return Sampling(
        max_tokens=0,
        min_tokens=request.min_tokens,
        temperature=0.0 if greedy else request.temperature,
        top_k=request.top_k if 0 < request.top_k < model.vocab_size else 0,
        top_p=request.top_p or 1.0,
        min_p=request.min_p,
        presence_penalty=request.presence_penalty,
        frequency_penalty=request.frequency_penalty,
        repetition_penalty=request.repetition_penalty,
        logit_bias=_logit_bias(request.logit_bias, model),
        stop_token_ids=tuple(sorted({*eos, *request.stop_token_ids})),
        logprobs=logprobs,
        prompt_logprobs=logprobs if echo else None,
        prediction=_prediction(request, model),
    )


def _prediction(request: GenerationRequest, model: ServedModel) -> tuple[int, ...]:
    content = request.prediction.content if request.prediction else ""
    if not isinstance(content, str):
        if any(part.type != "text" or part.text is None for part in content):
            message = "Each part of 'prediction' must have the type 'text', and a 'text'."
            raise RequestError(message, param="prediction", code="invalid_value")
        content = "".join(part.text or "" for part in content)
    if not (content and model.reads_predictions):
        return ()
    tokens = model.tokenizer.encode(content[:_PREDICTION_CHARACTERS], False)
    return tuple(token for token in tokens[: model.max_model_len] if token < model.vocab_size)


def _logit_bias(biases: dict[str, float], model: ServedModel) -> dict[int, float]:
    try:
        by_id = {int(token): bias for token, bias in biases.items()}
    except ValueError:
        message = "The keys of 'logit_bias' must be token ids, such as \"42\"."
        raise RequestError(message, param="logit_bias", code="invalid_value") from None
    check_ids(list(by_id), "logit_bias", model)
    return by_id


def choice_seed(seed: int | None, choice: int) -> int | None:
    """Hashed, since with `seed + choice` the seeds 1 and 2 would share most of their answers."""
    if seed is None:
        return None
    if choice:
        seed = int.from_bytes(hashlib.sha256(f"{seed}/{choice}".encode()).digest())
    return seed % 2**63
