"""The model that KServe serves: it loads, reports its health, and ends in good order."""

import asyncio
import time
from typing import Any

import kserve
import psutil
from kserve.errors import InvalidInput

from ayaserver import logs
from ayaserver.api.service import Service
from ayaserver.contract import Backend, Capacity
from ayaserver.errors import RequestError, StartupError
from ayaserver.settings import Settings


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
        reason = await backend.wait_until_dead()
        raise StartupError(f"The server stops because its engine failed: {reason}")

    def drain(self) -> None:
        self._service.drain()

    async def close(self) -> None:
        if self._backend:
            await self._backend.stop()

    async def predict(self, payload: Any, headers: Any = None, response_headers: Any = None) -> Any:
        """Answer KServe's v1 protocol, or v2 with one BYTES input that holds the prompt."""
        try:
            if not isinstance(payload, kserve.InferRequest):
                return await self._service.predict(payload)
            reply = await self._service.predict(_v1_body(payload))
        except RequestError as error:
            raise InvalidInput(str(error)) from None
        output = kserve.InferOutput("response", [1], "BYTES", [reply["response"]])
        return kserve.InferResponse(payload.id or "", self.name, [output])

    async def _load(self) -> tuple[Backend, Capacity]:
        # Imports and downloads run in threads, so that probes answer meanwhile.
        checkpoint, backend = await asyncio.to_thread(self._open)
        self._backend = backend
        starting = asyncio.create_task(backend.start())
        try:
            capacity, tokenizer = await asyncio.gather(
                starting, asyncio.to_thread(self._load_tokenizer, checkpoint)
            )
        finally:
            starting.cancel()
        self._service.attach(backend, capacity, tokenizer, checkpoint)
        return backend, capacity

    def _open(self) -> tuple[Any, Backend]:
        with logs.stage("checkpoint"):
            from ayaserver.backends.choose import create_backend
            from ayaserver.placement.checkpoint import open_checkpoint

            checkpoint = open_checkpoint(self._settings)
        return checkpoint, create_backend(self._settings, checkpoint)

    def _load_tokenizer(self, checkpoint: Any) -> Any:
        with logs.stage("tokenizer"):
            from ayaserver.text.tokenizer import load_tokenizer

            return load_tokenizer(checkpoint, self._settings)


def _v1_body(request: kserve.InferRequest) -> dict[str, object]:
    inputs = request.inputs
    if len(inputs) != 1 or inputs[0].datatype != "BYTES" or list(inputs[0].shape) != [1]:
        raise RequestError("Send one input of datatype BYTES and shape [1]: the prompt.")
    prompt = inputs[0].as_numpy().item()
    try:
        prompt = prompt.decode() if isinstance(prompt, bytes) else prompt
    except UnicodeDecodeError:
        raise RequestError("The prompt is not UTF-8 text.") from None
    from kserve.protocol.infer_type import to_http_parameters

    parameters = to_http_parameters(request.parameters or {})
    return {"prompt": prompt, "result_length": parameters.get("result_length")}
