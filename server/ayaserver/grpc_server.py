"""KServe's v2 protocol over gRPC."""

import asyncio
from typing import Any

import grpc
import kserve
from grpc import StatusCode
from kserve.errors import InvalidInput, ModelNotFound
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.interceptors import ExceptionToStatusInterceptor
from kserve.protocol.grpc.servicer import InferenceServicer

from ayaserver.api import limits
from ayaserver.api.http.kserve_bodies import ONE_PROMPT
from ayaserver.errors import EngineDeadError, GenerationError, RequestError, StartupError
from ayaserver.settings import Settings

_CONNECTIONS = 64  # each carries many calls, and the HTTP server needs the other descriptors
_CODES = {429: StatusCode.RESOURCE_EXHAUSTED, 500: StatusCode.INTERNAL, 503: StatusCode.UNAVAILABLE}


class GrpcServer(InferenceServicer):
    """KServe's servicer on a listener of our own, since KServe's would ignore --host."""

    def __init__(self, settings: Settings, owner: kserve.ModelServer) -> None:
        super().__init__(owner.dataplane, owner.model_repository_extension)
        self.open_calls: set[Any] = set()
        self.listener = grpc.aio.server(
            interceptors=[ExceptionToStatusInterceptor()],
            options=[
                ("grpc.max_send_message_length", settings.grpc_max_send_message_length),
                ("grpc.max_receive_message_length", settings.grpc_max_receive_message_length),
                ("grpc.so_reuseport", 0),
                ("grpc.max_allowed_incoming_connections", _CONNECTIONS),
                ("grpc.server_handshake_timeout_ms", 1000 * limits.HEADER_SECONDS),
                ("grpc.max_connection_idle_ms", 1000 * max(settings.timeout_keep_alive, 1)),
            ],
        )
        add_GRPCInferenceServiceServicer_to_server(self, self.listener)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        try:
            self.listener.add_insecure_port(f"{host}:{settings.grpc_port}")
        except RuntimeError:
            raise StartupError(
                f"Cannot listen on {settings.host} port {settings.grpc_port}. Change --grpc_port."
            ) from None

    async def ModelInfer(self, request: Any, context: grpc.aio.ServicerContext) -> Any:
        """KServe would log a traceback for these errors, and call ours internal."""
        self.open_calls.add(call := asyncio.current_task())
        try:
            _check_size(request)
            return await super().ModelInfer(request, context)
        except ModelNotFound as error:
            await context.abort(StatusCode.NOT_FOUND, str(error))
        except (InvalidInput, UnicodeDecodeError) as error:
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        except RequestError as error:
            await context.abort(_CODES.get(error.status, StatusCode.INVALID_ARGUMENT), str(error))
        except EngineDeadError as error:
            await context.abort(StatusCode.UNAVAILABLE, str(error))
        except GenerationError as error:
            await context.abort(StatusCode.INTERNAL, str(error))
        finally:
            self.open_calls.discard(call)


def _check_size(request: Any) -> None:
    """KServe would take a million values apart on the event loop."""
    inputs, raw = request.inputs, request.raw_input_contents
    if len(inputs) != 1 or len(raw) > 1 or inputs[0].datatype != "BYTES":
        raise RequestError(ONE_PROMPT)
    if raw and len(raw[0]) != 4 + int.from_bytes(raw[0][:4], "little"):
        raise RequestError(ONE_PROMPT)
    prompt = inputs[0]
    lists = [request.parameters, request.outputs, prompt.parameters, prompt.shape]
    lists += [prompt.contents.bytes_contents]
    lists += [each.parameters for each in request.outputs[: limits.KSERVE_VALUES]]
    if sum(map(len, lists)) > limits.KSERVE_VALUES:
        raise RequestError(f"The call has more than {limits.KSERVE_VALUES} values. {ONE_PROMPT}")
