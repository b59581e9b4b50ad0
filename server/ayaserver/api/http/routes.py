"""The routes. Those added here come before KServe's, and so replace any at the same path."""

from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ayaserver.api import formats
from ayaserver.api.http.guard import BodyGuard, KeyGuard
from ayaserver.api.http.handler import RequestHandler
from ayaserver.api.http.keys import Keys
from ayaserver.api.http.responses import error_response
from ayaserver.api.http.tokenizing import Tokenizing
from ayaserver.api.service import Service
from ayaserver.api.wire import WireFormat
from ayaserver.errors import RequestError


def install(app: FastAPI, service: Service) -> None:
    """Call this before KServe starts."""
    pages, tokenizing = _Pages(service), Tokenizing(service)
    routes: list[tuple[str, str, Any]] = [
        ("POST", "/v1/models/{name:path}:predict", _Generate(service, formats.PREDICT)),
        ("GET", "/metrics", pages.metrics),
    ]
    chosen = service.settings.openai_route_prefix
    for prefix in dict.fromkeys((chosen, "/openai", "")):
        routes += [
            *(
                ("POST", prefix + path, _Generate(service, kind))
                for path, kind in formats.BY_PATH.items()
            ),
            *(
                ("POST", f"{prefix}{version}/{work.__name__}", work)
                for work in (tokenizing.tokenize, tokenizing.detokenize)
                for version in ("", "/v1")
            ),
            ("GET", f"{prefix}/health", pages.health),
            ("GET", f"{prefix}/v1/models", pages.models),
            ("GET", f"{prefix}/v1/models/{{name:path}}", pages.model),
        ]
    app.router.routes[:0] = [Route(path, to, methods=[method]) for method, path, to in routes]
    for kind in (RequestError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(BodyGuard, service=service)
    key, file = service.settings.api_key, service.settings.api_keys_file
    if key or file:
        app.add_middleware(KeyGuard, service=service, keys=Keys(key, file))


@dataclass
class _Generate:
    """Starlette hands an endpoint that is not a function the raw ASGI call."""

    service: Service
    kind: WireFormat

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await RequestHandler(self.service, self.kind, scope, receive, send).run()


@dataclass
class _Pages:
    service: Service

    async def health(self, _: HttpRequest) -> Response:
        self.service.require_ready()
        return JSONResponse({"status": "ready"})

    async def models(self, request: HttpRequest) -> Response:
        data = [self._model(name) for name in self.service.names]
        for_kserve = {"models": [model["id"] for model in data]}
        return _also(request, {"object": "list", "data": data}, for_kserve)

    async def model(self, request: HttpRequest) -> Response:
        self.service.require_model(name := request.path_params["name"])
        self.service.require_ready()  # KServe's server has a readiness check at this path
        return _also(request, self._model(name), {"name": name, "ready": True})

    async def metrics(self, request: HttpRequest) -> Response:
        encoder, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encoder(self.service.metrics), headers={"content-type": content_type})

    def _model(self, name: str) -> dict[str, object]:
        service, base = self.service, self.service.settings.model_name
        return {
            "id": name,
            "object": "model",
            "created": service.created,
            "owned_by": "ayaserver",
            "max_model_len": service.model.max_model_len if service.ready else None,
            **({} if name == base else {"parent": base}),
        }


def _also(request: HttpRequest, openai: dict[str, Any], kserve: dict[str, Any]) -> Response:
    """Without a prefix, a path is in KServe's v1 protocol too. Each client reads its own keys."""
    return JSONResponse(openai | kserve if request.scope["path"].startswith("/v1/") else openai)


async def _explain(request: HttpRequest, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, RequestError):
        return error_response(error, path)
    if isinstance(error, RequestValidationError):
        # FastAPI's own reply quotes the whole body, which takes long enough to stall probes.
        first = error.errors()[0]
        message = f"Invalid {'.'.join(map(str, first['loc']))[:200]}: {first['msg']}."
        return error_response(RequestError(message, status=422), path)
    assert isinstance(error, HTTPException)
    message, code = error.detail, None
    if error.status_code in (404, 405):
        code = "unknown_route"
        message += (
            f": {request.method} {path[:200]}. To generate text, POST to /openai/v1/completions "
            "or /openai/v1/chat/completions."
        )
    response = error_response(RequestError(message, status=error.status_code, code=code), path)
    response.headers.update(error.headers or {})
    return response
