"""Takes a request from its body to its reply, and knows nothing of sockets."""

import asyncio
import dataclasses
import json
import math
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import msgspec

from ayaserver import logs
from ayaserver.api import lanes
from ayaserver.api.admission import Admission
from ayaserver.api.choices import Choice, Delta, interleave
from ayaserver.api.fields import read_request
from ayaserver.api.http.body import parse_body
from ayaserver.api.jobs import Job, make_job
from ayaserver.api.record import Record
from ayaserver.api.replies import Reply, encode
from ayaserver.api.requests import GenerationRequest, PredictRequest
from ayaserver.api.served import ServedModel
from ayaserver.api.tracing import Tracer
from ayaserver.api.uploads import CLIENT_LEFT
from ayaserver.contract import Backend, Capacity
from ayaserver.errors import RequestError
from ayaserver.metrics import Metrics
from ayaserver.settings import Settings
from ayaserver.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from ayaserver.checkpoint.checkpoint import Checkpoint


class Service:
    """Made at once, ready after `attach`, and not ready again after `drain`."""

    _backend: Backend
    model: ServedModel

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics(settings.model_name, by_key=bool(settings.api_keys_file))
        self.names = settings.model_name, *(name for name, _ in settings.lora_modules)
        self.created = int(time.time())
        self._attached = self._draining = False
        self._admission = Admission(settings)
        endpoint = settings.otlp_traces_endpoint
        self.tracer = Tracer(endpoint, settings.model_name) if endpoint else None

    @property
    def ready(self) -> bool:
        return self._attached and not self._draining

    def attach(
        self, backend: Backend, capacity: Capacity, tokenizer: Tokenizer, checkpoint: "Checkpoint"
    ) -> None:
        eos = {*checkpoint.eos_token_ids, tokenizer.eos_token_id}
        self._backend = backend
        self.model = ServedModel(
            tokenizer=tokenizer,
            vocab_size=checkpoint.vocab_size,
            max_model_len=capacity.max_model_len,
            eos_token_ids=tuple(t for t in eos if t is not None and t < checkpoint.vocab_size),
            reads_predictions=capacity.reads_predictions,
        )
        self.metrics.watch(backend.stats, capacity)
        self._attached = True

    def drain(self) -> None:
        """Refuse new requests, and let open ones finish."""
        self._draining = True

    def require_ready(self) -> None:
        if self._draining:
            raise RequestError("The server is shutting down.", status=503, code="shutting_down")
        if not self._attached:
            raise RequestError("The model is still loading.", status=503, code="loading")

    def require_model(self, name: str | None) -> None:
        if name is not None and name not in self.names:
            served = ", ".join(map(repr, self.names))
            raise RequestError(
                f"The model {name[:200]!r} does not exist. This server has: {served}.",
                status=404,
                param="model",
                code="model_not_found",
            )

    async def predict(self, body: bytes | dict[str, Any]) -> dict[str, Any]:
        """Answer KServe's v1 `predict`, for callers other than the route."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        record = Record("predict")
        try:
            [reply] = [part async for part in self.answer(PredictRequest, data, record)]
        except asyncio.CancelledError:
            record.status, record.error = CLIENT_LEFT, "client_left"
            raise
        except Exception as error:
            record.fail(record.explain(error))
            raise
        finally:
            self.report(record)
        return json.loads(reply)

    def report(self, record: Record) -> None:
        """Count and log a request that has ended."""
        self.metrics.responses(str(record.status)).inc()
        if self.tracer:
            self.tracer.trace(record)
        if self.settings.log_requests:
            logs.event("request", **record.fields())

    async def answer(
        self, kind: type[GenerationRequest], body: bytes, record: Record, name: str | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Yield the whole reply, or its events if `record.stream` is set by then.

        Nothing is yielded before the backend's first output, so that whatever is wrong with a
        request can still get its own status. Closing cancels the work. `name` is the model that
        the path names, if it names one.
        """
        self.require_ready()
        key = record.caller.name
        with self._admission.hold(1, key, -math.inf):  # it may turn out to be urgent
            job = await self._prepare(kind, body, record)
        record.model = name = self._chosen(name, job.request.model)
        job = _for_caller(job, record, "" if name == self.settings.model_name else name)
        with self._admission.hold(len(job.sequences), key, record.priority):
            metrics = self.metrics.for_key(key)
            vocabulary = self.model.tokenizer.vocabulary
            choices = [Choice(job, index, vocabulary) for index in range(len(job.sequences))]
            record.start(job, choices)
            reply = Reply(record.id, name, job, choices, vocabulary)
            runs = [c.run(self._backend, record.id, metrics, record.arrived) for c in choices]
            async with aclosing(runs[0] if len(runs) == 1 else interleave(runs)) as deltas:
                if job.request.stream:
                    async for delta in deltas:
                        if delta.scored and len(delta.scored) > lanes.FEW_TOKENS:
                            yield await lanes.run(lanes.LOGPROBS, reply.chunk, delta)
                        else:
                            yield reply.chunk(delta)
                    last = reply.ending()
                elif kind is PredictRequest:
                    text = "".join([delta.text async for delta in deltas])
                    last = encode({"model_name": name, "response": text})
                else:
                    last = await _collect(deltas, reply)
        yield last

    def _chosen(self, in_path: str | None, in_body: str | None) -> str:
        if in_path and in_body and in_path != in_body:
            raise RequestError(
                f"The path names the model {in_path!r}, and the body {in_body!r}. Name only one.",
                param="model",
            )
        return in_path or in_body or self.settings.model_name

    async def _prepare(self, kind: type[GenerationRequest], body: bytes, record: Record) -> Job:
        lane = lanes.for_body(len(body))
        request, record.ignored = await lanes.run(
            lane, lambda: read_request(kind, parse_body(body))
        )
        self.require_model(request.model)
        return await lanes.run(lanes.for_prompt(request, lane), make_job, request, self.model)


def _for_caller(job: Job, record: Record, adapter: str) -> Job:
    """Tell the scheduler whose sequences these are, how urgent they may be, and their adapter."""
    caller, asked = record.caller, job.request.priority
    record.priority = caller.priority(asked)
    if asked not in (None, record.priority):
        record.ignored = [*record.ignored, "priority"]
    salt = caller.salt(job.request.cache_salt)
    whose = {
        "priority": record.priority,
        "key": caller.name,
        "group": record.id,
        "cache_salt": salt,
        "adapter": adapter,
    }
    sequences = [(prompt, msgspec.structs.replace(each, **whose)) for prompt, each in job.sequences]
    return dataclasses.replace(job, sequences=sequences)


async def _collect(deltas: AsyncGenerator[Delta, None], reply: Reply) -> bytes:
    unfinished: dict[int, list[Delta]] = defaultdict(list)
    finished: dict[int, msgspec.Raw] = {}
    async for delta in deltas:
        unfinished[delta.index].append(delta)
        if delta.finish_reason is None:
            continue
        parts = unfinished.pop(delta.index)
        many = sum(len(part.scored or ()) for part in parts) > lanes.FEW_TOKENS
        lane = lanes.LOGPROBS if many else None
        finished[delta.index] = await lanes.run(lane, reply.whole_choice, parts)
    return reply.whole(finished[index] for index in sorted(finished))
