"""A request, checked against the model, becomes the sequences that a backend will run."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ayaserver.api import constraints, labels, limits, tools
from ayaserver.api.lengths import answer_length, truncate
from ayaserver.api.prompts import Prompt, chat_prompt, completion_prompts, unread_variables
from ayaserver.api.requests import ChatRequest, CompletionRequest, GenerationRequest
from ayaserver.api.sampling import choice_seed, shared_sampling
from ayaserver.api.served import ServedModel, check_ids
from ayaserver.contract import Sampling
from ayaserver.errors import RequestError
from ayaserver.text.answer import Form


@dataclass(frozen=True, kw_only=True)
class Job:
    request: GenerationRequest
    sequences: list[tuple[Prompt, Sampling]]  # one for each choice, in the reply's order
    prompt_tokens: int
    echo: bool
    form: Form | None = None  # if the answer may hold calls or reasoning
    # The chat without its tools, and the room after it, for a model that says it needs none.
    without_tools: tuple[Prompt, int] | None = None
    ignored: Sequence[str] = ()


def make_job(request: GenerationRequest, model: ServedModel) -> Job:
    ignored = without_effect(request, model)
    if to_score := labels.label_tokens(request, model.tokenizer):
        check_ids([max(map(max, to_score))], "score_labels", model)
    request = labels.with_room(request, to_score)
    prompts: Iterable[Prompt]
    if isinstance(request, CompletionRequest):
        prompts = completion_prompts(request, model.tokenizer, model.max_model_len)
        echo, logprobs = request.echo, request.logprobs
    else:
        assert isinstance(request, ChatRequest)
        prompts = [chat_prompt(request, model.tokenizer, model.max_model_len)]
        echo, logprobs = False, request.top_logprobs if request.logprobs else None

    shared = constraints.constrained(shared_sampling(request, model, logprobs, echo), request)
    if isinstance(request, ChatRequest):
        shared = tools.with_call_grammar(shared, request, model.tokenizer)
    sequences, prompt_tokens = [], 0
    for index, whole in enumerate(prompts):
        prompt = truncate(whole, request, model)
        max_tokens = answer_length(prompt, request, model, index)
        prompt_tokens += len(prompt.token_ids)
        sequences += [
            (prompt, replace(shared, max_tokens=max_tokens, seed=choice_seed(request.seed, choice)))
            for choice in range(request.n)
        ]
    if to_score:
        scoring = labels.for_scoring(request, to_score, shared, len(sequences))
        sequences = [(prompt, scoring) for prompt, _ in sequences]
    if logprobs is not None:
        positions = sum(s.max_tokens + echo * len(p.token_ids) for p, s in sequences)
        _check_logprobs(positions * (logprobs + 1))
    job = Job(
        request=request,
        sequences=sequences,
        prompt_tokens=prompt_tokens,
        echo=echo,
        ignored=ignored,
    )
    return _as_chat(job, request, model) if isinstance(request, ChatRequest) else job


def without_effect(request: GenerationRequest, model: ServedModel) -> list[str]:
    idle = {
        "prediction": request.prediction and not model.reads_predictions,
        "truncation_side": request.truncation_side and request.truncate_prompt_tokens is None,
    }
    names = [name for name, is_idle in idle.items() if is_idle]
    return names + labels.without_effect(request) + constraints.without_effect(request)


def _as_chat(job: Job, request: ChatRequest, model: ServedModel) -> Job:
    prompt, sampling = job.sequences[0]
    form = tools.answer_form(request, prompt.token_ids, sampling, model.tokenizer)
    without_tools = None
    if form and form.dialect and form.dialect.no_call and not sampling.grammar:
        plain = replace(request, tool_choice="none")
        prompt = truncate(chat_prompt(plain, model.tokenizer, model.max_model_len), plain, model)
        without_tools = prompt, answer_length(prompt, plain, model)
    ignored = [*job.ignored, *unread_variables(request, model.tokenizer)]
    ignored += tools.without_effect(request, sampling)
    return dataclasses.replace(job, form=form, without_tools=without_tools, ignored=ignored)


def _check_logprobs(count: int) -> None:
    if count > limits.LOGPROBS:
        raise RequestError(
            f"The reply could hold {count} log-probabilities, and the limit is {limits.LOGPROBS}. "
            "Ask for fewer alternatives, prompts or tokens.",
            param="logprobs",
            code="limit_exceeded",
        )
