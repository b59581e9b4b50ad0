"""Admits a request, runs it and yields its deltas. It knows nothing of sockets."""

import asyncio
import json
import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from ayaserver import logs
from ayaserver.api import executors
from ayaserver.api.admission import Admission
from ayaserver.api.body import parse_body
from ayaserver.api.choices import Choice, interleave, usage
from ayaserver.api.deltas import Delta
from ayaserver.api.formats import PREDICT
from ayaserver.api.prepare.fingerprints import fingerprints
from ayaserver.api.prepare.jobs import Job, make_job
from ayaserver.api.prepare.sampling import Owner
from ayaserver.api.prepare.served import ServedModel, served_model
from ayaserver.api.record import CLIENT_LEFT, Record
from ayaserver.api.reply import Reply
from ayaserver.api.tracing import Tracer
from ayaserver.api.wire import ReplyContext, WireFormat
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
        self.adapters = tuple(name for name, _ in settings.lora_modules)
        self.names = *settings.model_names, *self.adapters
        self.fingerprints: dict[str, str] = {}  # by name, once attached
        self.created = int(time.time())
        self._attached = self._draining = False
        self._adapted: set[Record] = set()  # the open requests that name an adapter
        self._admission = Admission(settings)
        endpoint = settings.otlp_traces_endpoint
        self.tracer = Tracer(endpoint, settings.model_name) if endpoint else None

    @property
    def ready(self) -> bool:
        return self._attached and not self._draining

    def attach(
        self, backend: Backend, capacity: Capacity, tokenizer: Tokenizer, checkpoint: "Checkpoint"
    ) -> None:
        self._backend = backend
        self.model = served_model(checkpoint, self.settings, tokenizer, capacity)
        self.fingerprints = fingerprints(self.settings, checkpoint)
        self.metrics.watch(backend.stats, capacity)
        if self.adapters:
            self.metrics.watch_adapters(self._adapters_in_use, len(self.adapters))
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
        record = Record("predict", PREDICT.id_prefix)
        try:
            reply = await self.answer(PREDICT, data, record)
            return json.loads(await reply.whole())
        except asyncio.CancelledError:
            record.status, record.error = CLIENT_LEFT, "client_left"
            raise
        except Exception as error:
            record.fail(record.explain(error))
            raise
        finally:
            self.report(record)

    def report(self, record: Record) -> None:
        """Count and log a request that has ended."""
        self.metrics.responses(str(record.status)).inc()
        if self.tracer:
            self.tracer.trace(record)
        if self.settings.log_requests and record.path not in self.settings.unlogged_paths:
            logs.event("request", **record.fields())

    async def answer(
        self, kind: WireFormat, body: bytes, record: Record, name: str | None = None
    ) -> Reply:
        """Read and prepare a request. `name` is the model that the path names, if it names one."""
        self.require_model(name)
        self.require_ready()
        with self._admission.hold(1, record.caller.name, -math.inf):  # it may turn out urgent
            executor = executors.for_body(len(body))
            request, make_writer = await executors.run(
                executor, lambda: kind.read(parse_body(body))
            )
            record.ignored = request.ignored
            self.require_model(request.model)
            name = record.model = self._chosen(name, request.model)
            record.adapter = self._adapter(name)
            owner = Owner(record.caller, record.id, record.adapter)
            executor = executors.for_prompt(request, executor)
            job = await executors.run(executor, make_job, request, self.model, owner)
        record.priority = record.caller.priority(request.priority)
        choices = [Choice(job, index) for index in range(len(job.sequences))]
        context = ReplyContext(
            id=record.id,
            model=name,
            sampling=choices[0].sampling,
            vocabulary=job.vocabulary,
            usage=partial(usage, job, choices),
            system_fingerprint=self.fingerprints[name],
        )
        deltas = self._run(job, choices, record)
        return Reply(stream=request.stream, writer=make_writer(context), deltas=deltas)

    async def _run(
        self, job: Job, choices: Sequence[Choice], record: Record
    ) -> AsyncGenerator[Delta, None]:
        key = record.caller.name
        with self._admission.hold(len(choices), key, record.priority):
            record.start(job, choices)
            metrics = self.metrics.for_key(key)
            runs = [c.run(self._backend, record.id, metrics, record.arrived) for c in choices]
            if record.adapter:
                self._adapted.add(record)
            try:
                async with aclosing(runs[0] if len(runs) == 1 else interleave(runs)) as deltas:
                    async for delta in deltas:
                        yield delta
            finally:
                self._adapted.discard(record)

    def _adapters_in_use(self) -> tuple[set[str], set[str]]:
        """Those with an answer under way, and those with one that awaits its first token."""
        running: set[str] = set()
        waiting: set[str] = set()
        for record in self._adapted:
            for choice in record.choices:
                if not choice.finish_reason:
                    (running if choice.first_output_at else waiting).add(record.adapter)
        return running, waiting

    def _adapter(self, name: str) -> str:
        return name if name in self.adapters else ""

    def _chosen(self, in_path: str | None, in_body: str | None) -> str:
        if in_path and in_body and self._adapter(in_path) != self._adapter(in_body):
            raise RequestError(
                f"The path names the model {in_path!r}, and the body {in_body!r}. Name only one.",
                param="model",
            )
        return in_path or in_body or self.settings.model_name
