"""KServe's v2 protocol over gRPC. KServe's own listener would ignore --host."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
import kserve
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.interceptors import ExceptionToStatusInterceptor
from kserve.protocol.grpc.servicer import InferenceServicer

from ayaserver.errors import StartupError
from ayaserver.settings import Settings


@asynccontextmanager
async def serving_grpc(settings: Settings, owner: kserve.ModelServer) -> AsyncIterator[None]:
    server = grpc.aio.server(
        interceptors=[ExceptionToStatusInterceptor()],
        options=[
            ("grpc.max_send_message_length", settings.grpc_max_send_message_length),
            ("grpc.max_receive_message_length", settings.grpc_max_receive_message_length),
            ("grpc.so_reuseport", 0),
        ],
    )
    servicer = InferenceServicer(owner.dataplane, owner.model_repository_extension)
    add_GRPCInferenceServiceServicer_to_server(servicer, server)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        server.add_insecure_port(f"{host}:{settings.grpc_port}")
    except RuntimeError:
        raise StartupError(
            f"Cannot listen on {settings.host} port {settings.grpc_port}. Change --grpc_port."
        ) from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=1)
