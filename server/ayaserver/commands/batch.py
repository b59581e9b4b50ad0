"""`ayaserver batch`: answer each line of a file once, however often the run is interrupted."""

import asyncio
import itertools
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, closing
from typing import Any

from ayaserver import logs
from ayaserver.batch.lines import Line, count_lines, read_lines
from ayaserver.batch.results import ResultFile
from ayaserver.batch.unserved import UnservedModels
from ayaserver.logs import log
from ayaserver.progress import polled_progress
from ayaserver.settings import Settings
from ayaserver.settings.fields import flags_of
from ayaserver.tasks import cancelling

_SYNC_SECONDS = 10
_IGNORED_NAMED = 64
_USED_WITHOUT_PORT = ("model_name", "chat_template", "reasoning_parser", "lora_modules")


def run(settings: Settings) -> int:
    # Process 1 of a container ignores a signal without a handler. There is nothing to save.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    assert settings.input and settings.output
    _warn_of_unused(settings)
    is_pipe = os.path.exists(settings.input) and not os.path.isfile(settings.input)
    total = None if is_pipe else count_lines(settings.input)
    with closing(ResultFile(settings.output)) as results:
        batch = _Batch(settings, read_lines(settings.input), results, total)
        asyncio.run(batch.run())
        results.sync()
    if results.earlier:
        log.warning(
            "--output also holds %d results for lines that were since changed or removed. Where "
            "a custom_id stands twice, the later result is the current one.",
            len(results.earlier),
        )
    logs.event("batch done", **batch.counts(), seconds=round(time.monotonic() - batch.started, 2))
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
        pending = self._pending()
        if (first := next(pending, None)) is None:
            return  # without loading a model
        pending = itertools.chain([first], pending)
        async with self._open() as model:
            self.started = time.monotonic()  # so that a rate leaves out imports and loading
            tasks = [
                asyncio.create_task(self._work(pending, model.answer))
                for _ in range(self._concurrency)
            ]
            workers, syncing = asyncio.gather(*tasks), asyncio.create_task(self._keep_syncing())
            async with cancelling(workers, *tasks, syncing):
                with polled_progress(
                    "Batch progress", self._total, "lines", self._done, self.counts
                ):
                    ended, _ = await asyncio.wait((workers, syncing), return_when="FIRST_COMPLETED")
                ended.pop().result()
        self._replies.require_none()

    def _open(self) -> AbstractAsyncContextManager[Any]:
        if self._settings.url:
            from ayaserver.batch.remote import connect

            return connect(self._settings.url, self._settings.api_key, self._concurrency)
        from ayaserver.batch.local import load

        return load(self._settings)

    def _pending(self) -> Iterator[Line]:
        for line in self._lines:
            if self._results.claim(line):
                self._skipped += 1
            elif line.fault:
                self._results.add_fault(line)
            else:
                yield line

    async def _work(
        self, pending: Iterator[Line], answer: Callable[[Line], Awaitable[tuple[int, Any]]]
    ) -> None:
        for line in pending:
            self._replies.add_reply(line, *await answer(line))
            self._warn_of_ignored(line)

    def _warn_of_ignored(self, line: Line) -> None:
        for name in line.ignored:
            if name not in self._ignored and len(self._ignored) < _IGNORED_NAMED:
                self._ignored.add(name)
                log.warning("%r has no effect in line %d, and perhaps others.", name, line.number)

    async def _keep_syncing(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            await asyncio.to_thread(self._results.sync)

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
        is_set = getattr(settings, name) != flag.default
        if is_set and name not in used and flag.section not in sections:
            log.warning("--%s has no effect: %s.", name, reason)
