"""Runs the front's requests on vLLM, and sends back each step's outputs as one message."""

import asyncio
import contextlib
import itertools
import threading
from typing import Any

from ayaserver.backends.vllm.generation import Generator
from ayaserver.backends.vllm.stats import StatsCollector
from ayaserver.contract import Output
from ayaserver.errors import EngineDeadError, GenerationError, RequestError
from ayaserver.logs import log
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import HEARTBEAT_SECONDS, Cancel, Failure, Submit, Update

_BEATS_PER_HEALTH_CHECK = 40


class Relay:
    def __init__(
        self, engine: Any, generator: Generator, collector: StatsCollector, front: Link
    ) -> None:
        self._engine, self._generator = engine, generator
        self._collector, self._front = collector, front
        self._loop = asyncio.get_running_loop()
        self._requests: dict[str, asyncio.Task[None]] = {}
        self._unsent: list[tuple[str, Output | Failure]] = []

    async def run(self) -> None:
        """Serve until the engine dies. If it hangs, fall silent, which the front notices."""
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._collector.watch_memory, daemon=True).start()
        heartbeat = asyncio.create_task(self._beat())
        while not self._engine.errored and not heartbeat.done():
            await asyncio.sleep(HEARTBEAT_SECONDS)
        raise EngineDeadError(
            "one of its processes has ended. If nobody killed it, raise the pod's memory limit."
        )

    async def _beat(self) -> None:
        several_nodes = self._engine.vllm_config.parallel_config.nnodes > 1
        for beat in itertools.count():
            await self._engine.is_sleeping()  # the engine answers this between steps
            if several_nodes and not self._requests and beat % _BEATS_PER_HEALTH_CHECK == 0:
                await self._check_workers()
            self._flush()
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _check_workers(self) -> None:
        """vLLM watches only the workers of this node."""
        message = "A worker does not answer. See the logs of the other nodes."
        warning = self._loop.call_later(5, log.warning, message)
        await self._engine.collective_rpc("check_health")
        warning.cancel()

    def _listen(self) -> None:
        while True:
            self._loop.call_soon_threadsafe(self._handle, self._front.inbox.get())

    def _handle(self, message: object) -> None:
        match message:
            case Submit(request_id):
                task = self._requests[request_id] = asyncio.create_task(self._stream(message))
                task.add_done_callback(lambda _: self._requests.pop(request_id))
            case Cancel(request_id) if request_id in self._requests:
                self._requests[request_id].cancel()

    async def _stream(self, request: Submit) -> None:
        outputs = self._generator.generate(request.request_id, request.prompt, request.sampling)
        try:
            async with contextlib.aclosing(outputs):
                async for output in outputs:
                    self._post(request, output)
        except (RequestError, GenerationError) as error:
            self._post(request, Failure.of(error))
        except Exception as error:
            if not self._engine.errored:  # else `run` ends, and the front fails every request
                log.exception("A request failed in vLLM")
                self._post(request, Failure(f"vLLM failed with {type(error).__name__}."))

    def _post(self, request: Submit, result: Output | Failure) -> None:
        if not self._unsent:
            self._loop.call_soon(self._flush)  # after the other requests of this step
        self._unsent.append((request.request_id, result))

    def _flush(self) -> None:
        results, self._unsent = self._unsent, []
        self._front.send(Update(results, self._collector.stats()))
