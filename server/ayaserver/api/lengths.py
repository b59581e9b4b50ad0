"""Fits a prompt and its answer into the model's context."""

from ayaserver.api import truncation
from ayaserver.api.prompts import Prompt
from ayaserver.api.requests import ChatRequest, CompletionRequest, GenerationRequest, PredictRequest
from ayaserver.api.served import ServedModel, check_ids
from ayaserver.errors import RequestError
from ayaserver.text.encoding import Tail

_COMPLETION_TOKENS = 16  # OpenAI's default


def truncate(prompt: Prompt, request: GenerationRequest, model: ServedModel) -> Prompt:
    keep = request.truncate_prompt_tokens
    if keep == 0:
        raise RequestError(
            "'truncate_prompt_tokens' must be at least 1, or -1 to keep as many as fit.",
            param="truncate_prompt_tokens",
        )
    if keep == -1:
        asked = _asked_tokens(request)
        keep = max(1, model.max_model_len - (_COMPLETION_TOKENS if asked is None else asked))
    if keep is None or len(prompt.token_ids) <= keep:
        return prompt
    return truncation.cut(prompt, keep, request, model.tokenizer)


def answer_length(
    prompt: Prompt, request: GenerationRequest, model: ServedModel, index: int = 0
) -> int:
    """Check that the prompt and its answer fit, and return how long the answer may be."""
    chat = isinstance(request, ChatRequest)
    name, length = _field(request, index), len(prompt.token_ids)
    param = name.partition("[")[0]
    if not length:
        raise RequestError(f"'{name}' is empty: send at least one token.", param=param)
    asked, room = _asked_tokens(request), model.max_model_len - length
    needed = max(1, request.min_tokens) if asked is None else asked
    if needed > room:
        bound = "at least " if isinstance(prompt.token_ids, Tail) else ""
        which = f"'{name}'" if name != param else "the prompt"
        what = "the longest label" if request.score_labels else "the answer"
        raise RequestError(
            f"This model's maximum context length is {model.max_model_len} tokens, but {which} "
            f"has {bound}{length} and {what} needs {needed}, which makes {bound}"
            f"{length + needed}. Shorten the prompt, {truncation.less_room(request)}, or set "
            "'truncate_prompt_tokens'.",
            param=param,
            code="context_length_exceeded",
        )
    check_ids(prompt.token_ids, name, model)
    if request.min_tokens > needed:
        raise RequestError(
            f"'min_tokens' is {request.min_tokens}, which is more than 'max_tokens', {needed}.",
            param="min_tokens",
        )
    if asked is not None:
        return asked
    return room if chat else min(room, max(needed, _COMPLETION_TOKENS))


def _asked_tokens(request: GenerationRequest) -> int | None:
    for asked in (request.max_completion_tokens, request.max_tokens):
        if asked == 0 and isinstance(request, ChatRequest):
            raise RequestError("A chat's 'max_tokens' must be at least 1.", param="max_tokens")
        if asked is not None:
            return asked
    return request.result_length if isinstance(request, PredictRequest) else None


def _field(request: GenerationRequest, index: int) -> str:
    """Where in the request a prompt is."""
    if not isinstance(request, CompletionRequest):
        return "messages"
    items = request.prompt
    several = isinstance(items, list) and len(items) > 1 and not isinstance(items[0], int)
    return f"prompt[{index}]" if several else "prompt"
