"""`ayaserver batch`: answer each line of a file once, however often the run is interrupted."""

import asyncio
import itertools
import os
import signal
import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, closing

from ayaserver import logs
from ayaserver.batch.lines import Line, read_lines
from ayaserver.batch.models import Models, Runner
from ayaserver.batch.results import ResultFile
from ayaserver.batch.source import Source
from ayaserver.batch.unserved import UnservedModels
from ayaserver.errors import StartupError
from ayaserver.logs import log
from ayaserver.progress import polled_progress
from ayaserver.settings import Settings
from ayaserver.settings.fields import flags_of
from ayaserver.tasks import cancelling

_SYNC_SECONDS = 10
_IGNORED_NAMED = 64
_USED_WITHOUT_PORT = (
    *("model_name", "model_aliases", "lora_modules", "reasoning_parser", "tool_call_parser"),
    *("chat_template", "default_chat_template_kwargs", "exclude_tools_when_tool_choice_none"),
    *("generation_config", "override_generation_config"),
)
_MODEL_CHANGED = (
    "The server's model changed during the run. Once it serves the one that you want, start "
    "again: only the lines that another model answered are run anew."
)


def run(settings: Settings) -> int:
    # Process 1 of a container ignores a signal without a handler. There is nothing to save.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    assert settings.input and settings.output
    _warn_of_unused(settings)
    source = Source(settings.input)
    total = source.count()
    with closing(ResultFile(settings.output)) as results:
        batch = _Batch(settings, read_lines(source), results, total)
        asyncio.run(batch.run())
        source.require_unchanged()
        results.settle()
    if results.superseded:
        log.warning(
            "Results that are no longer current have moved to %s: %d. They are for other lines, "
            "from another model or tool, or failures that were tried again.",
            results.file.superseded_path,
            results.superseded,
        )
    logs.event("batch done", **batch.counts(), seconds=round(time.monotonic() - batch.started, 2))
    batch.require_success()
    return 0


class _Batch:
    def __init__(
        self, settings: Settings, lines: Iterator[Line], results: ResultFile, total: int | None
    ) -> None:
        self._settings, self._lines, self._results, self._total = settings, lines, results, total
        # Twice the request slots, so that a line is already waiting whenever one ends.
        self._concurrency = settings.concurrency or 2 * settings.max_num_seqs
        self._replies = UnservedModels(results)
        self._skipped = 0
        self._ignored: set[str] = set()
        self.started = time.monotonic()

    def counts(self) -> dict[str, int | None]:
        results = self._results
        return {
            "lines": self._total,
            "done_before": self._skipped,
            "failed_before": results.failed_before,
            "answered": results.written - results.failed,
            "failed": results.failed,
        }

    async def run(self) -> None:
        async with self._open() as runner:
            models = await runner.models()
            if not models.is_exact:
                log.warning("This server gives no fingerprints, so a model is known by its name.")
            pending = self._pending(models)
            if (first := next(pending, None)) is None:
                return  # without loading a model
            await runner.start()
            await self._answer_all(itertools.chain([first], pending), runner, models)
            self._replies.require_none()
            if await runner.models() != models:
                raise StartupError(_MODEL_CHANGED)

    def require_success(self) -> None:
        results = self._results
        if results.transient:
            raise StartupError(
                f"The server failed on {results.transient} of the lines; their results in --output "
                "say how. Start again to retry them."
            )
        if 0 < self._done() == results.failed + results.failed_before:
            raise StartupError(
                "Every line failed; the results in --output say why. Correct the lines, or the "
                "server's settings and delete those results, and start again."
            )

    def _open(self) -> AbstractAsyncContextManager[Runner]:
        if self._settings.url:
            from ayaserver.batch.remote import connect

            return connect(self._settings.url, self._settings.api_key, self._concurrency)
        from ayaserver.batch.local import load

        return load(self._settings)

    def _pending(self, models: Models) -> Iterator[Line]:
        for line in self._lines:
            models.mark(line)
            if self._results.claim(line):
                self._skipped += 1
            elif line.fault:
                self._results.add_fault(line)
            else:
                yield line

    async def _answer_all(self, pending: Iterator[Line], runner: Runner, models: Models) -> None:
        self.started = time.monotonic()  # so that a rate leaves out imports and loading
        tasks = [
            asyncio.create_task(self._work(pending, runner, models))
            for _ in range(self._concurrency)
        ]
        workers, syncing = asyncio.gather(*tasks), asyncio.create_task(self._keep_syncing())
        async with cancelling(workers, *tasks, syncing):
            with polled_progress("Batch progress", self._total, "lines", self._done, self.counts):
                ended, _ = await asyncio.wait((workers, syncing), return_when="FIRST_COMPLETED")
            ended.pop().result()

    async def _work(self, pending: Iterator[Line], runner: Runner, models: Models) -> None:
        for line in pending:
            status, body = await runner.answer(line)
            expected = line.fingerprint
            if models.is_exact and body.get("system_fingerprint"):
                line.fingerprint = body["system_fingerprint"]
            elif models.is_exact and await runner.models() != models:  # a refusal does not tell
                line.fingerprint = "unknown"
            self._replies.add_reply(line, status, body)
            if line.fingerprint != expected:
                raise StartupError(_MODEL_CHANGED)
            self._warn_of_ignored(line)

    def _warn_of_ignored(self, line: Line) -> None:
        for name in line.ignored:
            if name not in self._ignored and len(self._ignored) < _IGNORED_NAMED:
                self._ignored.add(name)
                log.warning("%r has no effect in line %d, and perhaps others.", name, line.number)

    async def _keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            self._results.file.require_in_place()
            await asyncio.to_thread(self._results.file.sync)

    def _done(self) -> int:
        return self._skipped + self._results.written


def _warn_of_unused(settings: Settings) -> None:
    used: tuple[str, ...]
    sections: tuple[str, ...]
    if settings.url:
        reason = "the server at --url has its own settings"
        used, sections = ("api_key", "max_num_seqs"), ("batch", "log")
    else:
        reason = "batch opens no port"
        used, sections = _USED_WITHOUT_PORT, ("batch", "log", "model", "memory", "engine")
    for name, flag in flags_of("batch").items():
        is_set = getattr(settings, name) != flag.default and name != "host"  # a pod sets it
        if is_set and name not in used and flag.section not in sections:
            log.warning("--%s has no effect: %s.", name, reason)
