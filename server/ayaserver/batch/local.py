"""Runs lines on a model that this process loads, through the server's own `Service`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import msgspec

from ayaserver.api import formats
from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.backends.choose import create_backend
from ayaserver.batch.lines import Line
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.checks.machine import check_before_serving, this_machine
from ayaserver.errors import StartupError
from ayaserver.settings import Settings
from ayaserver.tasks import cancelling
from ayaserver.text.tokenizer import load_tokenizer


class Local:
    def __init__(self, service: Service) -> None:
        self._service = service
        settings = service.settings
        self._is_named = settings.model_name != Settings().model_name or settings.lora_modules

    async def answer(self, line: Line) -> tuple[int, Any]:
        kind = formats.BY_PATH[line.path]
        record = Record(line.path, kind.id_prefix)
        body = line.body if self._is_named else line.body | {"model": None}
        try:
            reply = await self._service.answer(kind, msgspec.json.encode(body), record)
            whole = await reply.whole()
        except Exception as failure:
            error = record.explain(failure)
            if error.status == 503:  # no fault of this line
                raise StartupError(f"{error} Start again to resume.") from None
            return error.status, kind.error_body(error)
        line.ignored += record.ignored
        return 200, msgspec.json.decode(whole)


@asynccontextmanager
async def load(settings: Settings) -> AsyncIterator[Local]:
    check_before_serving(settings, this_machine())
    service = Service(replace(settings, max_queued_requests=2**31))  # --concurrency bounds it
    checkpoint = open_checkpoint(settings)
    backend = create_backend(settings, checkpoint)
    try:
        async with cancelling(starting := asyncio.create_task(backend.start())):
            capacity, tokenizer = await asyncio.gather(
                starting, asyncio.to_thread(load_tokenizer, checkpoint, settings)
            )
        service.attach(backend, capacity, tokenizer, checkpoint)
        yield Local(service)
    finally:
        await backend.stop()
