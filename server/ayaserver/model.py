"""The model that KServe serves: it loads, reports its health, and ends in good order."""

import asyncio
import gc
import time
from contextlib import suppress
from typing import Any

import kserve
import psutil
from kserve.protocol.infer_type import to_http_parameters

from ayaserver import logs
from ayaserver.api.http.kserve_bodies import ONE_PROMPT
from ayaserver.api.service import Service
from ayaserver.backends.choose import create_backend
from ayaserver.checkpoint.arrival import wait_for_folder
from ayaserver.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ayaserver.contract import Backend, Capacity
from ayaserver.errors import RequestError, StartupError
from ayaserver.settings import Settings
from ayaserver.tasks import cancelling
from ayaserver.text.tokenizer import Tokenizer, load_tokenizer

_EXIT_SECONDS = 5  # a killed process takes a while to give back its memory


class AyaModel(kserve.Model):
    def __init__(self, settings: Settings, service: Service) -> None:
        super().__init__(settings.model_name)
        self.ready = True  # KServe registers only a "ready" model; probes ask `healthy` instead
        self._settings = settings
        self._service = service
        self._backend: Backend | None = None

    async def healthy(self) -> bool:
        return self._service.ready

    def load(self) -> bool:
        """Do nothing. KServe calls this whenever a request finds the model unhealthy."""
        return self._service.ready

    async def predict(self, payload: Any, headers: dict | None = None) -> Any:
        """KServe's v1 body, or a v2 request whose one input is the prompt."""
        if not isinstance(payload, kserve.InferRequest):
            return await self._service.predict(payload)
        reply = await self._service.predict(_v1_body(payload))
        output = kserve.InferOutput("response", [1], "BYTES", [reply["response"]])
        return kserve.InferResponse(payload.id or "", payload.model_name, [output])

    async def explain(self, payload: Any, headers: dict | None = None) -> Any:
        raise NotImplementedError("This model has no explainer. Use :predict.")

    async def run(self, url: str) -> None:
        """Load the model and serve it until cancelled. A failure raises `StartupError`."""
        backend, capacity = await self._load()
        logs.event(
            "ready",
            model=self.name,
            url=url,
            max_model_len=capacity.max_model_len,
            kv_cache_tokens=capacity.kv_blocks * capacity.kv_block_tokens,
            seconds=round(time.time() - psutil.Process().create_time(), 1),
        )
        raise StartupError(await backend.wait_until_dead())

    def drain(self) -> None:
        """Stop being ready, and let open requests finish."""
        self._service.drain()

    async def close(self) -> None:
        """End the engine, and with it the requests that are still open."""
        # Listed first: once the engine has ended, its workers are no longer our descendants.
        descendants = psutil.Process().children(recursive=True)
        if self._backend:
            await self._backend.stop()
        await _end(descendants)

    async def _load(self) -> tuple[Backend, Capacity]:
        # Downloads and slow imports run in threads, so that probes answer meanwhile.
        with logs.stage("checkpoint"):
            if self._settings.model_arrives_late and not self._settings.model_id:
                await wait_for_folder(self._settings.model_dir)
            checkpoint = await asyncio.to_thread(open_checkpoint, self._settings)
        backend = self._backend = await asyncio.to_thread(
            create_backend, self._settings, checkpoint
        )
        starting = asyncio.create_task(backend.start())
        async with cancelling(starting):
            capacity, tokenizer = await asyncio.gather(starting, self._load_tokenizer(checkpoint))
        # Else each full collection would stall all streams to walk the libraries' objects.
        gc.freeze()
        self._service.attach(backend, capacity, tokenizer, checkpoint)
        return backend, capacity

    async def _load_tokenizer(self, checkpoint: Checkpoint) -> Tokenizer:
        with logs.stage("tokenizer"):
            return await asyncio.to_thread(load_tokenizer, checkpoint, self._settings)


async def _end(processes: list[psutil.Process]) -> None:
    """Kill what is left and see it go, so that the cards are free when this process exits."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    for process in processes:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                await asyncio.sleep(0.02)


def _v1_body(request: kserve.InferRequest) -> dict[str, object]:
    match [(each.datatype, each.data) for each in request.inputs]:
        case [("BYTES", [str(prompt)])]:
            pass
        case [("BYTES", [bytes(encoded)])]:
            try:
                prompt = encoded.decode()
            except UnicodeDecodeError:
                raise RequestError("The prompt is not UTF-8 text.") from None
        case _:
            raise RequestError(ONE_PROMPT)
    return to_http_parameters(request.parameters or {}) | {"prompt": prompt}
