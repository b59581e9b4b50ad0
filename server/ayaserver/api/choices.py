"""Runs a job's sequences on the backend, and turns their tokens into text."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from ayaserver.api import executors
from ayaserver.api.deltas import Delta, Scored, Usage
from ayaserver.api.prepare.jobs import Job
from ayaserver.api.prepare.prompts import Prompt
from ayaserver.contract import Backend, FinishReason, Output
from ayaserver.errors import GenerationError
from ayaserver.metrics import Metrics
from ayaserver.tasks import cancelling
from ayaserver.text.answer import AnswerReader
from ayaserver.text.decoding import Detokenizer, Vocabulary
from ayaserver.text.stops import StopStrings


class Choice:
    """One sequence, from the backend's first output to its finish reason."""

    def __init__(self, job: Job, index: int, vocabulary: Vocabulary) -> None:
        request = job.request
        self.index = index
        self.prompt, self.sampling = job.sequences[index]
        self.tokens = 0
        self.cached_tokens = 0
        self.first_output_at: float | None = None
        self.submitted_at = self.started_at = 0.0  # into the engine's queue, and out of it
        self.finish_reason: FinishReason | None = None
        self._vocabulary = vocabulary
        markers = job.form.marker_ids if job.form else frozenset()
        self._decoder = Detokenizer(vocabulary, request.skip_special_tokens, job.new_text, markers)
        self._reader = AnswerReader(job.form) if job.form else None
        self._without_tools = job.without_tools
        self._keep_stop = request.include_stop_str_in_output
        self._stops = StopStrings(request.stop, self._keep_stop)
        self._echo = request.echo
        self._labels = request.score_labels
        self._length = 0

    async def run(
        self, backend: Backend, request_id: str, metrics: Metrics, arrived_at: float
    ) -> AsyncGenerator[Delta, None]:
        self.submitted_at = time.monotonic()
        outputs = backend.generate(
            f"{request_id}-{self.index}", self.prompt.token_ids, self.sampling
        )
        if self._without_tools:
            outputs = self._then_without_tools(outputs, backend, request_id, *self._without_tools)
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

    async def _then_without_tools(
        self,
        first: AsyncGenerator[Output, None],
        backend: Backend,
        request_id: str,
        prompt: Prompt,
        room: int,
    ) -> AsyncGenerator[Output, None]:
        """Command R's template for tools only asks which to call. If none, the answer is due."""
        async with aclosing(first):
            async for output in first:
                yield output
        left = min(room, self.sampling.max_tokens - self.tokens)
        sampling = replace(self.sampling, max_tokens=left, min_tokens=0)
        second = backend.generate(f"{request_id}-{self.index}-answer", prompt.token_ids, sampling)
        async with aclosing(second):
            async for output in second:
                yield output

    def _read(self, output: Output) -> Delta:
        if self._labels:
            scores = dict(zip(self._labels, output.label_logprobs or (), strict=True))
            self.finish_reason, likeliest = "stop", max(scores, key=scores.__getitem__)
            return Delta(
                index=self.index, text=likeliest, label_logprobs=scores, finish_reason="stop"
            )
        scored: list[Scored] | None = None if self.sampling.logprobs is None else []
        text = self._echo_prompt(output, scored) if self._echo else ""
        reason = output.finish_reason
        for position, token in enumerate(output.token_ids):
            if position and self._reader:  # the token before may have ended the only call
                self._reader.feed(text)
                text = ""
                if self._reader.complete:
                    break
            self.tokens += 1
            if scored is not None and output.logprobs:
                scored.append(Scored(token, self._length, output.logprobs[position]))
            if reason == "stop" and token in self.sampling.stop_token_ids and not self._keep_stop:
                break
            piece = self._decoder.add(token)
            self._length += len(piece)
            text += self._stops.add(piece, self.tokens > self.sampling.min_tokens)
            if self._stops.found:
                reason = "stop"
                break
        if reason and not self._stops.found:
            text += self._stops.flush() + self._decoder.flush()
        self.finish_reason = reason
        delta = Delta(index=self.index, text=text, scored=scored, finish_reason=reason)
        return self._split(delta, self._reader) if self._reader else delta

    def _split(self, delta: Delta, reader: AnswerReader) -> Delta:
        """Move reasoning and calls out of the text."""
        parts = reader.add(delta.text, last=delta.finish_reason is not None)
        delta.text, delta.reasoning, delta.calls = parts.text, parts.reasoning, parts.calls
        if reader.complete or (reader.calls and self.finish_reason == "stop"):
            self.finish_reason, delta.finish_reason = "stop", "tool_calls"
        elif reader.declined and self._without_tools and self.finish_reason == "stop":
            if self.tokens >= self.sampling.max_tokens:
                self.finish_reason = delta.finish_reason = "length"
            elif not self._stops.found:
                self._reader = self.finish_reason = delta.finish_reason = None
        return delta

    def _echo_prompt(self, output: Output, scored: list[Scored] | None) -> str:
        self._echo = False
        token_ids, text = self.prompt.token_ids, self.prompt.text
        if text is None or scored is not None:
            decoder = Detokenizer(self._vocabulary, skip_special=False, new_text=text is None)
            spelled, offsets = decoder.decode(token_ids)
            text = spelled if text is None else text
            if scored is not None:
                added = self._added_length(spelled, text)
                starts = (min(max(0, offset - added), len(text)) for offset in offsets)
                scored += map(Scored, token_ids, starts, [None, *(output.prompt_logprobs or ())])
        self._length = len(text)
        return text

    def _added_length(self, spelled: str, text: str) -> int:
        """What the tokenizer put first, such as BOS, takes no room in the echoed text."""
        if text in spelled:
            return spelled.rfind(text)
        first = self.prompt.token_ids[0]  # the text was normalised, as Aya's tokenizer does
        name = self._vocabulary.printable(first)
        return len(name) if first in self._vocabulary.special and not text.startswith(name) else 0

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
