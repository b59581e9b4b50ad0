"""KServe's `ModelServer`, with honest probes, a quiet log and an orderly end.

KServe has no hooks for some of this, so its private attributes are set here and nowhere else.
"""

import asyncio
import contextlib
import functools
import logging
import signal
import socket
import sys
import time
import warnings
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import kserve
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from kserve import errors
from kserve.model_server import app
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.rest.v2_endpoints import V2Endpoints

from ayaserver import logs
from ayaserver.api.http import routes
from ayaserver.api.http.certificate import FreshCertificate
from ayaserver.api.http.connections import Acceptor
from ayaserver.api.service import Service
from ayaserver.errors import EngineDeadError, GenerationError
from ayaserver.grpc_server import GrpcServer
from ayaserver.logs import log
from ayaserver.model import AyaModel
from ayaserver.settings import Settings
from ayaserver.tasks import cancel

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_FLUSH_SECONDS = 2.0  # for the last replies to reach clients once the engine has gone

# KServe's own handlers for these log a traceback, which would mean one for every early probe.
_STATUS_OF = {
    errors.InvalidInput: 400,
    errors.ModelNotFound: 404,
    GenerationError: 500,
    NotImplementedError: 501,
    EngineDeadError: 503,
    errors.ModelNotReady: 503,
    errors.ServerNotReady: 503,
}


class _Repository(kserve.ModelRepository):
    def unload(self, name: str) -> None:
        if name not in self.models:
            raise KeyError(name)
        raise errors.InvalidInput(
            "This server's model cannot be unloaded. Stop the server instead."
        )


class _DataPlane(DataPlane):
    async def ready(self) -> bool:
        return all([await model.healthy() for model in self.model_registry.get_models().values()])


class Server(kserve.ModelServer):
    def __init__(self, settings: Settings, listener: socket.socket, url: str) -> None:
        super().__init__(
            http_port=listener.getsockname()[1],
            registered_models=_Repository(),
            enable_grpc=False,  # KServe's would ignore --host, so `_serve` starts ours
            enable_latency_logging=False,
            timeout_keep_alive=settings.timeout_keep_alive,
            ssl_certfile=settings.ssl_certfile,
            ssl_keyfile=settings.ssl_keyfile,
        )
        self.dataplane = _DataPlane(self.registered_models)
        self._settings, self._listener, self._url = settings, listener, url
        self._service = Service(settings)
        self._model = AyaModel(settings, self._service)
        for name in settings.model_names:
            self.registered_models.update(self._model, name)
        self._stop, self._hurry = asyncio.Event(), asyncio.Event()
        self._failure: BaseException | None = None

    def run(self) -> None:
        """Serve until a signal comes. Raise what ended the model, if that came first."""
        # KServe's OpenAI layer, which we do not use, would spend many seconds importing vLLM.
        sys.modules["kserve.protocol.rest.openai.config"] = None  # type: ignore[assignment]
        logging.getLogger("uvicorn.access").propagate = False  # the API logs each request itself
        logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
        warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")  # KServe uses it
        address = ip_address(self._listener.getsockname()[0])
        routes.install(app, self._service, loopback_only=address.is_loopback)
        try:
            self.start([self._model])
        finally:
            for server in self.servers:
                server.close()  # else one that never ran is reported as a bug
            if self._service.tracer:
                self._service.tracer.flush()
        if self._failure:
            raise self._failure

    def setup_event_loop(self) -> None:
        """KServe calls this when its HTTP server exists but has not started."""
        rest = self._rest_server
        rest._add_middlewares = lambda app: None  # they only time requests, for a log we drop
        rest._add_exception_handlers = self._complete_app
        rest._server.capture_signals = contextlib.nullcontext
        rest._server.startup = functools.partial(self._start_acceptor, rest._server.startup)
        rest.config.ws = "none"
        if self._settings.event_loop != "asyncio":
            import uvloop

            asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())

    def _complete_app(self, app: FastAPI) -> None:
        """KServe calls this once it has added its routes, which take no name with a slash."""
        _add_exception_handlers(app)
        v2 = V2Endpoints(self.dataplane)
        add = functools.partial(app.add_api_route, response_model=None, include_in_schema=False)
        if any("/" in name for name in self._settings.model_names):
            add("/v2/models/{model_name:path}/infer", v2.infer, methods=["POST"])
            add("/v2/models/{model_name:path}/ready", v2.model_ready)
            add("/v2/models/{model_name:path}", v2.model_metadata)

    async def _start_acceptor(
        self, startup: Callable[..., Awaitable[None]], sockets: object
    ) -> None:
        """uvicorn starts with no socket of its own, and closes the acceptor as a listener."""
        await startup(sockets=[])
        server = self._rest_server._server
        certfile, keyfile = self._settings.ssl_certfile, self._settings.ssl_keyfile
        if certfile and self._settings.enable_ssl_refresh:
            server.config.ssl.sni_callback = FreshCertificate(certfile, keyfile)
        state = {"server_state": server.server_state, "app_state": server.lifespan.state}
        server.servers.append(
            Acceptor(self._listener, server.config.ssl, config=server.config, **state)
        )

    def register_signal_handler(self) -> None:
        """KServe's would unload the model under open streams. `_serve` sets ours."""

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(_Threads(self._settings.max_asyncio_workers))
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, self._on_signal, number)
        if self._settings.enable_grpc:
            grpc = GrpcServer(self._settings, self)
            await grpc.listener.start()
            await self._run_until_stopped(grpc.open_calls)
            await grpc.listener.stop(_FLUSH_SECONDS)
        else:
            await self._run_until_stopped(set())
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)

    def _on_signal(self, number: int) -> None:
        # A second Ctrl-C is impatience. A second SIGTERM may be a parent passing on the first.
        if self._stop.is_set() and number == signal.SIGINT:
            self._hurry.set()
        self._stop.set()

    async def _run_until_stopped(self, grpc_calls: set) -> None:
        uvicorn, http = self._rest_server._server, asyncio.gather(*self.servers)
        model = asyncio.create_task(self._model.run(self._url))
        await _first_of(http, model, self._stop.wait())
        self._model.drain()  # the port stays open, so that probes see "not ready"
        deadline = time.monotonic()
        if self._stop.is_set():
            await self._finish(uvicorn.server_state.tasks | grpc_calls, model)
            deadline += 0 if self._hurry.is_set() else self._settings.grace_period
        if model.done() or http.done():
            self._failure = (model if model.done() else http).exception()

        # Closing fails whatever is still open, so that its client is told. It does not wait for
        # the cancelling, which may end a starting engine before its workers have been listed.
        await asyncio.gather(cancel(model), self._model.close())
        # Slow readers may use the rest of the grace period.
        uvicorn.config.timeout_graceful_shutdown = max(deadline - time.monotonic(), _FLUSH_SECONDS)
        uvicorn.should_exit = True
        await asyncio.gather(http, return_exceptions=True)

    async def _finish(self, requests: set[asyncio.Task], model: asyncio.Task) -> None:
        grace = self._settings.grace_period
        logs.event("stopping", open_requests=len(requests), grace_period=grace)
        if requests:
            await _first_of(asyncio.wait(requests), model, self._hurry.wait(), asyncio.sleep(grace))
        if (left := sum(not request.done() for request in requests)) and not model.done():
            log.warning("Open requests ended early: %d. --grace_period sets their time.", left)


async def _first_of(*awaitables: Awaitable) -> None:
    """Wait until one is done. The others go on, at most until the event loop closes."""
    await asyncio.wait(map(asyncio.ensure_future, awaitables), return_when=asyncio.FIRST_COMPLETED)


class _Threads(ThreadPoolExecutor):
    """A pool that a closing event loop does not wait for, since a download cannot be cancelled."""

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=True)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """uvicorn logs errors for requests that were cut short, whose own lines say why."""
    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    known = ("graceful shutdown", "without completing response", "Invalid HTTP request")
    return not cancelled and not any(words in record.getMessage() for words in known)


def _add_exception_handlers(app: FastAPI) -> None:
    async def answer(status: int, request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"error": str(error)}, status)

    for kind, status in _STATUS_OF.items():
        app.exception_handlers.setdefault(kind, functools.partial(answer, status))
