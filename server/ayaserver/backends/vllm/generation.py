"""One request: from the contract's terms to `AsyncLLM.generate`, and back."""

import itertools
import math
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from msgspec.structs import replace
from vllm import SamplingParams, exceptions
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from ayaserver.backends.vllm.adapters import lora_requests
from ayaserver.backends.vllm.endings import Ending
from ayaserver.backends.vllm.labels import CERTAIN, score_labels
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.contract import Logprobs, Output, Sampling
from ayaserver.errors import NOT_FINITE, GenerationError, RequestError, StartupError
from ayaserver.grammars.pool import refusal_of, source_of
from ayaserver.logs import log

# With min_tokens, vLLM's newer runner takes 128, the model's own included; more end the engine.
MAX_STOP_TOKENS = 120
# Later versions of vLLM have a class of their own for a client's errors.
_BAD_REQUEST = (ValueError, getattr(exceptions, "VLLMClientError", exceptions.VLLMValidationError))


class _NotFiniteError(GenerationError):
    def __init__(self) -> None:
        super().__init__(NOT_FINITE)


class Generator:
    def __init__(self, engine: Any, checkpoint: Checkpoint) -> None:
        self._engine, self._checkpoint = engine, checkpoint
        self._adapters = lora_requests(checkpoint)

    async def load_adapters(self) -> None:
        """Now, since one that failed to load for a request would end the engine."""
        for request in self._adapters.values():
            try:
                await self._engine.add_lora(request)
            except Exception as error:
                raise StartupError(
                    f"vLLM cannot load the adapter in {request.lora_path}: {error}"
                ) from None

    async def self_check(self) -> None:
        prompt = [token % self._checkpoint.vocab_size for token in (100, 200)]
        try:
            await self._whole("self-check", prompt, Sampling(max_tokens=2, logprobs=1))
        except GenerationError as error:
            raise StartupError(f"A short generation failed on vLLM. {error}") from None
        try:  # the vocabulary's indexing began late, and the first schema should not wait for it
            letter = Sampling(max_tokens=1, grammar="start: /[a-z]/")
            await self._whole("grammar-check", prompt, letter)
        except RequestError as error:
            log.warning("Schemas and other grammars may not work with this model. %s", error)

    async def generate(
        self, request_id: str, prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Output, None]:
        """NaN before any output may come from another request's blocks, so it gets a second try."""
        may_retry = True
        while True:
            try:
                async with aclosing(self._attempt(request_id, prompt, sampling)) as outputs:
                    async for output in outputs:
                        may_retry = False
                        yield output
                return
            except _NotFiniteError:
                if not may_retry:
                    raise
                may_retry, sampling = False, replace(sampling, cache_salt=secrets.token_hex())
            except RequestError as error:
                error.param = error.param or self._field_to_blame(sampling)
                raise

    def _field_to_blame(self, sampling: Sampling) -> str:
        """With speculation, vLLM refuses `logit_bias` and `min_p`. Labels are scored by a bias."""
        suspects = {
            "score_labels": sampling.labels,
            "logit_bias": sampling.max_tokens and sampling.logit_bias,
            "min_p": sampling.max_tokens and sampling.min_p,
        }
        speculates = self._engine.vllm_config.speculative_config is not None
        return next((name for name, used in suspects.items() if used and speculates), "prompt")

    def _attempt(
        self, request_id: str, prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Output, None]:
        if sampling.labels:
            return _only(partial(self._labels, request_id, prompt, sampling))
        if sampling.max_tokens == 0:
            return _only(partial(self._score, request_id, prompt, sampling))
        return self._stream(request_id, prompt, sampling)

    async def _labels(self, request_id: str, prompt: list[int], sampling: Sampling) -> Output:
        numbers = itertools.count()

        async def run(tokens: list[int], forced: Sampling) -> Output:
            return (await self._whole(f"{request_id}-{next(numbers)}", tokens, forced))[0]

        cached = self._engine.vllm_config.cache_config.enable_prefix_caching
        return await score_labels(run, prompt, sampling, cached)

    async def _score(self, request_id: str, prompt: list[int], sampling: Sampling) -> Output:
        """vLLM always generates, so ask it for one token and drop that."""
        scored, top = Output(token_ids=[], finish_reason="length"), sampling.prompt_logprobs
        if top is None or len(prompt) == 1:
            return replace(scored, prompt_logprobs=None if top is None else [])
        if len(prompt) < self._engine.model_config.max_model_len:
            scoring = _one_token(sampling, prompt_logprobs=top)
            [output] = await self._whole(request_id, prompt, scoring)
            return replace(output, token_ids=[], finish_reason="length")
        # No room is left for that token, so make the model choose the prompt's last one.
        forced = _one_token(
            sampling, prompt_logprobs=top, logprobs=top, logit_bias={prompt[-1]: CERTAIN}
        )
        [output] = await self._whole(request_id, prompt[:-1], forced)
        joined = [*(output.prompt_logprobs or ()), *(output.logprobs or ())]
        return replace(scored, prompt_logprobs=joined, prefill_seconds=output.prefill_seconds)

    async def _whole(self, request_id: str, prompt: list[int], sampling: Sampling) -> list[Output]:
        async with aclosing(self._stream(request_id, prompt, sampling)) as outputs:
            return [output async for output in outputs]

    async def _stream(
        self, request_id: str, prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Output, None]:
        try:
            results = self._engine.generate(
                tokens_input(prompt, cache_salt=sampling.cache_salt or None),
                self._params(sampling),
                request_id,
                priority=sampling.priority,
                lora_request=self._adapters.get(sampling.adapter),
            )
            async with aclosing(results):  # closing aborts the request
                first = True
                async for result in results:
                    if result.outputs[0].token_ids or result.finished:
                        yield _output(result, sampling, prompt if first else None)
                        first = False
        except _BAD_REQUEST as error:
            param = getattr(error, "parameter", None)
            raise RequestError(f"vLLM refuses this: {error}", param=param) from None

    def _params(self, sampling: Sampling) -> SamplingParams:
        if sampling.min_tokens and len(sampling.stop_token_ids) > MAX_STOP_TOKENS:
            raise RequestError(
                f"With min_tokens, the vLLM backend takes at most {MAX_STOP_TOKENS} stop tokens.",
                param="stop_token_ids",
            )
        stops, source = set(sampling.stop_token_ids), source_of(sampling)
        if source:  # a complete answer can end only with one of these
            stops |= {*self._checkpoint.eos_token_ids}
        return SamplingParams(
            max_tokens=sampling.max_tokens,
            min_tokens=sampling.min_tokens,
            temperature=sampling.temperature,
            top_k=sampling.top_k if sampling.top_k < self._checkpoint.vocab_size else 0,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
            seed=sampling.seed,
            presence_penalty=sampling.presence_penalty,
            frequency_penalty=sampling.frequency_penalty,
            repetition_penalty=sampling.repetition_penalty,
            logit_bias=sampling.logit_bias or None,
            stop_token_ids=sorted(stops),
            ignore_eos=True,  # the front has named every token that stops
            logprobs=sampling.logprobs,
            prompt_logprobs=sampling.prompt_logprobs,
            # vLLM compiles what it is shown, so the real grammar goes past it, to our scheduler.
            structured_outputs=StructuredOutputsParams(regex="a") if source else None,
            extra_args={
                "grammar": source and tuple(source),
                "owner": {"key": sampling.key, "group": sampling.group},
            },
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
        )


async def _only(make: Callable[[], Awaitable[Output]]) -> AsyncGenerator[Output, None]:
    yield await make()


def _one_token(like: Sampling, **settings: Any) -> Sampling:
    owner = {name: getattr(like, name) for name in ("priority", "key", "group", "cache_salt")}
    return Sampling(max_tokens=1, temperature=0, adapter=like.adapter, **owner, **settings)


def _output(result: Any, sampling: Sampling, prompt: list[int] | None) -> Output:
    """`prompt` is given with the first result, which alone holds its log-probabilities."""
    [choice] = result.outputs
    reason = choice.finish_reason
    if reason == "error" and isinstance(choice.stop_reason, str):
        ending = Ending.decode(choice.stop_reason)
        if ending.grammar_problem is None:
            raise _NotFiniteError
        raise refusal_of(sampling, ending.grammar_problem, ending.transient)
    if reason not in (None, "stop", "length"):
        raise GenerationError(f"vLLM ended the request early ({reason}). Its log says why.")
    token_ids, logprobs, prompt_logprobs = list(choice.token_ids), None, None
    if sampling.logprobs is not None:
        logprobs = _logprobs(token_ids, choice.logprobs or [], sampling.logprobs)
    if prompt and sampling.prompt_logprobs is not None:
        positions = (result.prompt_logprobs or [])[1:]
        prompt_logprobs = _logprobs(prompt[1:], positions, sampling.prompt_logprobs)
    times = result.metrics if prompt else None
    return Output(
        token_ids=token_ids,
        logprobs=logprobs,
        prompt_logprobs=prompt_logprobs,
        cached_tokens=result.num_cached_tokens or 0,
        finish_reason=reason,
        prefill_seconds=times.first_token_ts - times.scheduled_ts if times else 0.0,
    )


def _logprobs(tokens: list[int], positions: list[dict[int, Any]], top: int) -> list[Logprobs]:
    """Each position holds the best `top` tokens and, among or beside them, the chosen one."""
    if len(positions) != len(tokens):
        raise GenerationError("vLLM did not return a log-probability for every token. Try again.")
    converted = []
    for token, position in zip(tokens, positions, strict=True):
        if math.isnan(chosen := position[token].logprob):
            raise _NotFiniteError
        pairs = [(other, entry.logprob) for other, entry in position.items()]
        converted.append(Logprobs(chosen, sorted(pairs, key=lambda pair: -pair[1])[:top]))
    return converted
