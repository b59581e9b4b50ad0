"""KServe's v2 protocol over gRPC: its health calls, and `:predict` as one BYTES input."""

import asyncio
from typing import Any

import grpc
import kserve
from grpc import StatusCode
from kserve.errors import InvalidInput, ModelNotFound
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.interceptors import ExceptionToStatusInterceptor
from kserve.protocol.grpc.servicer import InferenceServicer
from kserve.protocol.infer_type import to_http_parameters

from ayaserver.errors import GenerationError, RequestError, StartupError
from ayaserver.settings import Settings

_CODES = {429: StatusCode.RESOURCE_EXHAUSTED, 503: StatusCode.UNAVAILABLE}


class GrpcServer(InferenceServicer):
    """KServe's servicer on a listener of our own, since KServe's would ignore --host."""

    def __init__(self, settings: Settings, owner: kserve.ModelServer) -> None:
        super().__init__(owner.dataplane, owner.model_repository_extension)
        self.open_calls: set[Any] = set()
        self._dataplane = owner.dataplane
        self.listener = grpc.aio.server(
            interceptors=[ExceptionToStatusInterceptor()],
            options=[
                ("grpc.max_send_message_length", settings.grpc_max_send_message_length),
                ("grpc.max_receive_message_length", settings.grpc_max_receive_message_length),
                ("grpc.so_reuseport", 0),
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
        self.open_calls.add(call := asyncio.current_task())
        try:
            body = _predict_body(kserve.InferRequest.from_grpc(request))
            reply, _ = await self._dataplane.infer(request.model_name, body)
        except ModelNotFound as error:
            await context.abort(StatusCode.NOT_FOUND, str(error))
        except (InvalidInput, UnicodeDecodeError) as error:
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        except RequestError as error:
            await context.abort(_CODES.get(error.status, StatusCode.INVALID_ARGUMENT), str(error))
        except GenerationError as error:
            await context.abort(StatusCode.INTERNAL, str(error))
        finally:
            self.open_calls.discard(call)
        output = kserve.InferOutput("response", [1], "BYTES", [reply["response"]])
        return kserve.InferResponse(request.id, request.model_name, [output]).to_grpc()


def _predict_body(request: kserve.InferRequest) -> dict[str, object]:
    inputs = request.inputs
    if len(inputs) != 1 or inputs[0].datatype != "BYTES" or len(inputs[0].data or ()) != 1:
        raise InvalidInput("Send the prompt as one input of datatype BYTES and shape [1].")
    [prompt] = inputs[0].data
    text = prompt.decode() if isinstance(prompt, bytes) else prompt
    return to_http_parameters(request.parameters or {}) | {"prompt": text}
