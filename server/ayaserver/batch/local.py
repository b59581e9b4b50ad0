"""Runs lines on a model that this process loads, through the server's own `Service`."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

import msgspec

from ayaserver.api import formats
from ayaserver.api.prepare.fingerprints import fingerprints
from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.backends.choose import create_backend
from ayaserver.batch.lines import Line
from ayaserver.batch.models import Models
from ayaserver.batch.retries import retried
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.checks.machine import check_before_serving, this_machine
from ayaserver.errors import StartupError
from ayaserver.grammars import GRAMMAR_INTERRUPTED
from ayaserver.settings import Settings
from ayaserver.tasks import cancelling
from ayaserver.text.tokenizer import load_tokenizer


class Local:
    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        self._settings, self._cleanup = settings, cleanup
        self._checkpoint = open_checkpoint(settings)
        served = fingerprints(settings, self._checkpoint)
        self._models = Models(served, max_model_len=settings.max_model_len)
        self._service = Service(replace(settings, max_queued_requests=2**31))  # see --concurrency

    async def models(self) -> Models:
        return self._models

    async def start(self) -> None:
        settings, checkpoint = self._settings, self._checkpoint
        backend = create_backend(settings, checkpoint)
        self._cleanup.push_async_callback(backend.stop)
        async with cancelling(starting := asyncio.create_task(backend.start())):
            capacity, tokenizer = await asyncio.gather(
                starting, asyncio.to_thread(load_tokenizer, checkpoint, settings)
            )
        self._service.attach(backend, capacity, tokenizer, checkpoint)

    async def answer(self, line: Line) -> tuple[int, Any]:
        return await retried(self._try, line)

    async def _try(self, line: Line) -> tuple[int, Any]:
        kind = formats.BY_PATH[line.path]
        record = Record(line.path, kind.id_prefix)
        try:
            reply = await self._service.answer(kind, msgspec.json.encode(line.body), record)
            whole = await reply.whole()
        except Exception as failure:
            error = record.explain(failure)
            if error.status == 503 and error.code != GRAMMAR_INTERRUPTED:  # the engine has gone
                raise StartupError(f"{error} Start again to resume.") from None
            return error.status, kind.error_body(error)
        line.ignored += record.ignored
        return 200, msgspec.json.decode(whole)


def _named(settings: Settings) -> Settings:
    """Without --model_name, lines may call the model by its folder, or by its name on the Hub."""
    if settings.model_name != Settings().model_name:
        return settings
    given = settings.model_id or settings.model_dir
    names = {given, os.path.basename(os.path.abspath(given))} - set(dict(settings.lora_modules))
    return replace(settings, model_aliases=(*settings.model_aliases, *sorted(names)))


@asynccontextmanager
async def load(settings: Settings) -> AsyncIterator[Local]:
    check_before_serving(settings, this_machine())
    async with AsyncExitStack() as cleanup:
        yield Local(_named(settings), cleanup)
