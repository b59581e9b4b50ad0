"""The whole front on a loopback port, inside the test's process, before a backend of one token."""

import asyncio
import contextlib
import socket
from pathlib import Path
from types import SimpleNamespace

import uvicorn
from fastapi import FastAPI
from kserve import ModelRepository
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.v2_endpoints import register_v2_endpoints
from uvicorn.server import ServerState

from ayaserver.api.http import routes
from ayaserver.api.http.connections import Acceptor
from ayaserver.api.service import Service
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.contract import Capacity, Output, Stats
from ayaserver.model import AyaModel
from ayaserver.models.adapters import Adapter
from ayaserver.settings import Settings


class OneToken:
    """With `ignore_eos`, it gives `endless_outputs` and never finishes."""

    stats = Stats

    def __init__(self):
        self.seen, self.open, self.endless_outputs = [], 0, 0

    async def generate(self, request_id, prompt, sampling):
        self.seen.append(sampling)
        self.open += 1
        try:
            if not sampling.stop_token_ids:
                for _ in range(self.endless_outputs):
                    yield Output(token_ids=[70])
                await asyncio.Event().wait()
            yield Output(token_ids=[70], finish_reason="length")
        finally:
            self.open -= 1


def described(**changes):
    """A checkpoint without files."""
    facts = {"folder": Path("model"), "tokenizer_folder": Path("model"), "config": {}}
    facts |= {"family": "cohere", "architecture": None, "unsupported": None, "dtype": None}
    facts |= {"quantization": "none", "vocab_size": 300, "max_positions": 2**18}
    return Checkpoint(**facts | {"eos_token_ids": (2,)} | changes)


def attach(service, backend, tokenizer, max_model_len=2**18):
    capacity = Capacity(max_model_len=max_model_len, kv_block_tokens=64, kv_blocks=2**12)
    adapters = tuple(Adapter(name, Path(name), 8, (), False) for name in service.adapters)
    service.attach(backend, capacity, tokenizer, described(adapters=adapters))


@contextlib.asynccontextmanager
async def front(model, tls=None, **settings):
    service, backend, app = Service(Settings(**settings)), OneToken(), FastAPI()
    attach(service, backend, model.tokenizer)
    models = ModelRepository()
    models.update(AyaModel(service.settings, service))
    register_v2_endpoints(app, DataPlane(models), ModelRepositoryExtension(models))
    routes.install(app, service, loopback_only=True)
    config = uvicorn.Config(app, log_config=None, ws="none", timeout_keep_alive=60)
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)
    port = listener.getsockname()[1]
    state = ServerState()
    acceptor = Acceptor(listener, tls, config=config, server_state=state, app_state={})
    try:
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{port}", port=port, backend=backend, acceptor=acceptor
        )
    finally:
        acceptor.close()
        for connection in list(acceptor.connections):
            connection.drop()
        await acceptor.wait_closed()
        # As the server does. The loop's end would cancel them, which uvicorn logs as a fault.
        async with asyncio.timeout(30):
            await asyncio.gather(*state.tasks)
