"""Runs a job's sequences on the backend, and turns their tokens into text."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from ayaserver.api import executors
from ayaserver.api.deltas import Delta, Scored, Usage
from ayaserver.api.prepare.jobs import Job
from ayaserver.api.prepare.label_scores import exclusive_scores
from ayaserver.api.prepare.schemas import explained
from ayaserver.contract import Backend, FinishReason, Logprobs, Output, Sampling
from ayaserver.errors import GenerationError, RequestError
from ayaserver.metrics import Metrics
from ayaserver.tasks import cancelling
from ayaserver.text.answer import AnswerReader, Form
from ayaserver.text.decoding import Detokenizer
from ayaserver.text.echo import echo
from ayaserver.text.thinking import Thinking


class Choice:
    """One answer, from the backend's first output to its finish reason."""

    def __init__(self, job: Job, index: int) -> None:
        request, form = job.request, job.answer.form
        self.index = index
        self.prompt, self.sampling = job.sequences[index]
        self.tokens = self.cached_tokens = self.reasoning_tokens = 0
        self.first_output_at: float | None = None
        self.submitted_at = self.started_at = 0.0  # into the engine's queue, and out of it
        self.finish_reason: FinishReason | None = None
        self._job, self._form = job, form
        skip_special = request.skip_special_tokens
        self._decoder = Detokenizer(job.vocabulary, skip_special, job.new_text, form.marker_ids)
        self._reader = AnswerReader(form)
        self._echo = request.echo
        self._length = 0
        self._generated: list[int] = []
        # What the backend is to run next. Only a few answers take more than one sequence.
        self._next: tuple[list[int], Sampling] | None = self.prompt.token_ids, self.sampling

    async def run(
        self, backend: Backend, request_id: str, metrics: Metrics, arrived_at: float
    ) -> AsyncGenerator[Delta, None]:
        self.submitted_at = time.monotonic()
        outputs = self._outputs(backend, f"{request_id}-{self.index}")
        previous, cut_short = arrived_at, "abort"
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    now, before = time.monotonic(), self.tokens
                    if self.first_output_at is None:
                        self._observe_start(metrics, arrived_at, now, output)
                    else:
                        metrics.between_tokens.observe(now - previous)
                    previous = now
                    if self._echo:
                        executor = executors.for_logprobs(len(self.prompt.token_ids))
                        delta = await executors.run(executor, self._read, output)
                    else:
                        delta = self._read(output)
                    metrics.generation_tokens.inc(self.tokens - before)
                    if self.finish_reason:
                        break
                    yield delta
                else:
                    raise GenerationError("The engine ended a sequence without a finish reason.")
            self._observe_finish(metrics, arrived_at, previous)
        except Exception:
            cut_short = "error"
            raise
        finally:
            metrics.finished[self.finish_reason or cut_short].inc()
        # The backend's stream is closed first, so that a stop string frees its place at once.
        yield delta

    async def _outputs(self, backend: Backend, name: str) -> AsyncGenerator[Output, None]:
        while self._next:
            (prompt, sampling), self._next = self._next, None
            try:
                async with aclosing(backend.generate(name, prompt, sampling)) as outputs:
                    async for output in outputs:
                        yield output
                        if self._next:
                            break
            except RequestError as error:
                raise explained(error, sampling.grammar, self._job.answer.schemas) from None
            name += "-next"

    def _read(self, output: Output) -> Delta:
        if self.sampling.labels:
            return self._score_labels(output)
        scored: list[Scored] | None = None if self.sampling.logprobs is None else []
        echoed = self._echo_prompt(output, scored) if self._echo else ""
        reader, reason = self._reader, self._take_all(output, scored)
        if reason:
            reader.feed(self._decoder.flush(), armed=False)
            reader.end(cut_short=reason == "length")
            reason = "stop" if reader.complete else reason
        if reason == "stop" and reader.declined and not (reader.calls or reader.complete):
            reason = self._answer_without_tools()
        self.finish_reason, parts = reason, reader.take()
        return Delta(
            index=self.index,
            text=echoed + parts.text,
            reasoning=parts.reasoning,
            calls=parts.calls,
            in_call=reader.in_call,
            scored=scored,
            finish_reason="tool_calls" if reason == "stop" and reader.calls else reason,
            stop_string=reader.stops.matched,
        )

    def _take_all(self, output: Output, scored: list[Scored] | None) -> FinishReason | None:
        """Read its tokens, as far as they belong to the answer."""
        thinking, reader = self._form.thinking, self._reader
        for position, token in enumerate(output.token_ids):
            ends = output.finish_reason == "stop" and token in self.sampling.stop_token_ids
            if thinking and reader.thinking and self._must_close(thinking, token, ends):
                return self._close(thinking, scored)
            logprobs = output.logprobs[position] if output.logprobs else None
            self._take(token, logprobs, scored, shown=self._form.keep_stop or not ends)
            if reader.complete:
                return "stop"
        return output.finish_reason

    def _take(
        self, token: int, logprobs: Logprobs | None, scored: list[Scored] | None, shown: bool = True
    ) -> None:
        self.tokens += 1
        self.reasoning_tokens += self._reader.thinking
        self._generated.append(token)
        if scored is not None and logprobs:
            scored.append(Scored(token, self._length, logprobs))
        if shown:
            piece = self._decoder.add(token)
            self._length += len(piece)
            self._reader.feed(piece, armed=self.tokens > self.sampling.min_tokens)

    def _must_close(self, thinking: Thinking, token: int, ends: bool) -> bool:
        """Whether the thinking's end takes this token's place."""
        if ends:  # a grammar still awaits its answer
            return self._job.answer.after_thought is not None
        spent = thinking.budget is not None and self.reasoning_tokens >= thinking.budget
        return spent and (token,) != thinking.end_ids

    def _close(self, thinking: Thinking, scored: list[Scored] | None) -> FinishReason | None:
        """Write the end of the thinking, and have the model go on from there."""
        plan = self._job.answer
        calls = plan.calls_after_thought if self._reader.thought_ends_in_call else None
        self._decoder.drop()
        for token in thinking.end_ids[: self.sampling.max_tokens - self.tokens]:
            self._take(token, Logprobs(0.0, [(token, 0.0)][: self.sampling.logprobs]), scored)
        return self._go_on(self.prompt.token_ids + self._generated, calls or plan.after_thought)

    def _answer_without_tools(self) -> FinishReason | None:
        """Command R's template for tools only asks which to call. If none, the answer is due."""
        if not self._job.without_tools:
            return "stop"
        prompt, room = self._job.without_tools
        self._form = Form(stops=self._form.stops, keep_stop=self._form.keep_stop)
        self._reader = AnswerReader(self._form)
        return self._go_on(prompt.token_ids, None, room)

    def _go_on(
        self, prompt: list[int], grammar: str | None, room: int | None = None
    ) -> FinishReason | None:
        left = min(self.sampling.max_tokens - self.tokens, room or self.sampling.max_tokens)
        if left <= 0:
            return "length"
        least = min(left, max(0, self.sampling.min_tokens - self.tokens))
        changes = {"max_tokens": left, "min_tokens": least, "prompt_logprobs": None}
        self._next = prompt, replace(self.sampling, grammar=grammar, **changes)
        return None

    def _score_labels(self, output: Output) -> Delta:
        names, labels = self._job.request.score_labels, self.sampling.labels
        sums = output.label_logprobs or ()
        scores = dict(zip(names, exclusive_scores(labels, sums), strict=True))
        self.finish_reason = "stop"
        return Delta(
            index=self.index,
            text=max(scores, key=scores.__getitem__),
            label_logprobs=scores,
            label_tokens=dict(zip(names, map(len, labels), strict=True)),
            finish_reason="stop",
        )

    def _echo_prompt(self, output: Output, scored: list[Scored] | None) -> str:
        self._echo = False
        token_ids, text = self.prompt.token_ids, self.prompt.text
        if text is None or scored is not None:
            text, starts = echo(self._job.vocabulary, token_ids, text)
            if scored is not None:
                scored += map(Scored, token_ids, starts, [None, *(output.prompt_logprobs or ())])
        self._length = len(text)
        return text

    def _observe_start(
        self, metrics: Metrics, arrived_at: float, now: float, first: Output
    ) -> None:
        self.first_output_at, self.cached_tokens = now, first.cached_tokens
        self.started_at = max(now - first.prefill_seconds, self.submitted_at)
        metrics.first_token.observe(now - arrived_at)
        metrics.queue_time.observe(self.started_at - self.submitted_at)
        metrics.prefill_time.observe(now - self.started_at)
        metrics.prompt_tokens.inc(len(self.prompt.token_ids))

    def _observe_finish(self, metrics: Metrics, arrived_at: float, now: float) -> None:
        decode_time = now - (self.first_output_at or now)
        metrics.latency.observe(now - arrived_at)
        metrics.decode_time.observe(decode_time)
        metrics.prompt_size.observe(len(self.prompt.token_ids))
        metrics.generation_size.observe(self.tokens)
        if self.tokens > 1:
            metrics.per_token.observe(decode_time / (self.tokens - 1))


def usage(job: Job, choices: Sequence[Choice]) -> Usage:
    return Usage(
        prompt_tokens=job.prompt_tokens,
        cached_tokens=sum(choice.cached_tokens for choice in choices[:: job.request.n]),
        generated_tokens=sum(choice.tokens for choice in choices),
        reasoning_tokens=sum(choice.reasoning_tokens for choice in choices),
    )


async def interleave(streams: Sequence[AsyncGenerator[Delta, None]]) -> AsyncGenerator[Delta, None]:
    """Yield the streams' deltas as they come. The first failure, or closing, ends them all."""
    queue: asyncio.Queue[Delta | Exception] = asyncio.Queue(maxsize=len(streams))

    async def pump(stream: AsyncGenerator[Delta, None]) -> None:
        try:
            async with aclosing(stream):
                async for delta in stream:
                    await queue.put(delta)
        except Exception as error:
            await queue.put(error)

    tasks = [asyncio.create_task(pump(stream)) for stream in streams]
    async with cancelling(*tasks):
        unfinished = len(tasks)
        while unfinished:
            item = await queue.get()
            if isinstance(item, Exception):
                raise item
            unfinished -= item.finish_reason is not None
            yield item
