"""A request, checked against the model, becomes the sequences that a backend will run."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ayaserver.api import limits
from ayaserver.api.prepare import labels
from ayaserver.api.prepare.answers import AnswerPlan, plan_answer
from ayaserver.api.prepare.constraints import grammar_for
from ayaserver.api.prepare.defaults import with_defaults
from ayaserver.api.prepare.lengths import Room, answer_length, room_for
from ayaserver.api.prepare.prompts import Prompt, encode_prompts, unread_by_template
from ayaserver.api.prepare.sampling import Owner, SamplingBuilder
from ayaserver.api.prepare.served import ServedModel, check_ids
from ayaserver.api.prepare.truncation import truncate
from ayaserver.api.request import MOST_IGNORED, Chat, Request, Tools
from ayaserver.contract import Sampling
from ayaserver.errors import RequestError
from ayaserver.text.decoding import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    vocabulary: Vocabulary  # an adapter's own template may have other markers
    sequences: list[tuple[Prompt, Sampling]]  # one for each choice, in the reply's order
    prompt_tokens: int
    truncated_tokens: int  # that the prompts lost to `truncate_prompt_tokens`
    new_text: bool  # the answer starts a text, and does not continue one
    answer: AnswerPlan
    # The chat without its tools, and the room after it, for a model that says it needs none.
    without_tools: tuple[Prompt, int] | None
    ignored: Sequence[str]  # all fields without effect, those that the reader found included


def make_job(sent: Request, model: ServedModel, owner: Owner) -> Job:
    model = model.for_adapter(owner.adapter)
    request = with_defaults(sent, model)
    chat = request.input if isinstance(request.input, Chat) else None
    if to_score := labels.label_tokens(request, model.tokenizer):
        check_ids([max(map(max, to_score))], "score_labels", model)
    room = room_for(request, to_score)
    prompts = encode_prompts(request, model.tokenizer, model.max_model_len)
    grammar = grammar_for(request)
    fitted = [_fit(prompt, request, room, model) for prompt in prompts]
    answer = plan_answer(request, fitted[0][0].token_ids, grammar, model)
    if to_score:
        labels.check_scoring(request, to_score, answer.grammar, len(fitted))

    sampling = SamplingBuilder(request, model, owner, answer, to_score)
    sequences = [
        (prompt, sampling.build(max_tokens, choice))
        for prompt, max_tokens in fitted
        for choice in range(request.n)
    ]
    _check_logprobs(request, sequences)

    ignored = [*_without_effect(sent, request, model), *answer.ignored]
    without_tools = (
        _without_tools(request, chat, room, model) if chat and answer.may_decline else None
    )
    if request.priority not in (None, owner.caller.priority(request.priority)):
        ignored.append("priority")
    return Job(
        request=request,
        vocabulary=model.tokenizer.vocabulary,
        sequences=sequences,
        prompt_tokens=sum(len(prompt.token_ids) for prompt, _ in fitted),
        truncated_tokens=sum(prompt.truncated_tokens for prompt, _ in fitted),
        new_text=bool(chat and not (chat.continue_final_message or answer.form.constrained)),
        answer=answer,
        without_tools=without_tools,
        ignored=ignored,
    )


def tokenize(sent: Request, model: ServedModel) -> tuple[list[int], list[str]]:
    """The tokens of a request's one prompt, even if they do not fit, and the ignored fields."""
    model = model.for_adapter(sent.model)
    request = with_defaults(sent, model)
    [prompt] = encode_prompts(request, model.tokenizer, limits.TOKENIZED // 2)
    room = room_for(request, labels.label_tokens(request, model.tokenizer))
    tokens = truncate(prompt, request, room, model).token_ids
    if len(tokens) > limits.TOKENIZED:
        raise RequestError(
            f"The text has over {limits.TOKENIZED} tokens. Send it in parts.",
            param=request.names.input,
            code="limit_exceeded",
        )
    return tokens, _without_effect(sent, request, model)[:MOST_IGNORED]


def _without_effect(sent: Request, request: Request, model: ServedModel) -> list[str]:
    """`request` is the one that was `sent`, with the server's defaults."""
    idle = {
        "prediction": request.prediction is not None and not model.reads_predictions,
        "truncation_side": request.truncation_side and request.truncate_prompt_tokens is None,
    }
    ignored = [
        *request.ignored,
        *(name for name, is_idle in idle.items() if is_idle),
        *labels.without_effect(request),
    ]
    if isinstance(sent.input, Chat) and isinstance(request.input, Chat):
        ignored += unread_by_template(sent.input, request.input, model.tokenizer)
    return ignored


def _fit(whole: Prompt, request: Request, room: Room, model: ServedModel) -> tuple[Prompt, int]:
    """The prompt as it will be run, and how long its answer may be."""
    prompt = truncate(whole, request, room, model)
    return prompt, answer_length(prompt, request, room, model)


def _without_tools(
    request: Request, chat: Chat, room: Room, model: ServedModel
) -> tuple[Prompt, int]:
    plain = replace(request, input=replace(chat, tools=Tools(choice="none")))
    [prompt] = encode_prompts(plain, model.tokenizer, model.max_model_len)
    return _fit(prompt, plain, room, model)


def _check_logprobs(request: Request, sequences: list[tuple[Prompt, Sampling]]) -> None:
    if request.logprobs is None:
        return
    positions = sum(s.max_tokens + request.echo * len(p.token_ids) for p, s in sequences)
    if (count := positions * (request.logprobs + 1)) > limits.LOGPROBS:
        raise RequestError(
            f"The reply could hold {count} log-probabilities, and the limit is {limits.LOGPROBS}. "
            "Ask for fewer alternatives, prompts or tokens.",
            param="logprobs",
            code="limit_exceeded",
        )
