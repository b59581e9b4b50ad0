"""The routes. Those added here come before KServe's, and so replace any at the same path."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ayaserver.api import formats
from ayaserver.api.http.access import KeyGuard, SiteGuard, is_unauthenticated
from ayaserver.api.http.guard import BodyGuard
from ayaserver.api.http.handler import RequestHandler, Work
from ayaserver.api.http.keys import Keys
from ayaserver.api.http.responses import error_response, record_of, refusal
from ayaserver.api.http.tokenizing import Tokenizing
from ayaserver.api.service import Service
from ayaserver.errors import RequestError
from ayaserver.metrics import Totals


def install(app: FastAPI, service: Service, *, loopback_only: bool = False) -> None:
    """Call this before KServe starts."""
    app.router.routes[:0] = [Route(path, to, methods=[how]) for how, path, to in _routes(service)]
    for kind in (RequestError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, partial(_explain, service))
    settings = service.settings
    # A request meets these from the last to the first.
    app.add_middleware(BodyGuard, service=service)
    if settings.requires_key:
        keys = Keys(settings.api_keys, settings.api_keys_file)
        app.add_middleware(KeyGuard, service=service, keys=keys)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    if not settings.requires_key:
        app.add_middleware(SiteGuard, service=service, loopback_only=loopback_only)


def _routes(service: Service) -> list[tuple[str, str, Any]]:
    pages, works = _Pages(service), Tokenizing(service).by_path()
    works |= {path: partial(service.answer, kind) for path, kind in formats.BY_PATH.items()}
    predict = _Handled(service, partial(service.answer, formats.PREDICT))
    routes: list[tuple[str, str, Any]] = [
        ("POST", "/v1/models/{name:path}:predict", predict),
        ("GET", "/metrics", pages.metrics),
        ("GET", "/ping", pages.health),
        ("POST", "/ping", pages.health),
    ]
    for prefix in dict.fromkeys((service.settings.openai_route_prefix, "/openai", "")):
        routes += [
            *(("POST", prefix + path, _Handled(service, work)) for path, work in works.items()),
            ("GET", f"{prefix}/health", pages.health),
            ("GET", f"{prefix}/v1/models", pages.models),
            ("GET", f"{prefix}/v1/models/{{name:path}}", pages.model),
        ]
    return routes


@dataclass
class _Handled:
    """Starlette hands an endpoint that is not a function the raw ASGI call."""

    service: Service
    work: Work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = partial(self.work, **scope["path_params"])
        await RequestHandler(self.service, work, scope, receive, send).run()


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
        name, shown = request.path_params["name"], self.service.settings.model_names
        # The answer is the same for an adapter and for a wrong guess at one.
        if is_unauthenticated(request.scope) and name not in shown:
            message = f"Without an API key, this server shows only: {', '.join(map(repr, shown))}."
            raise RequestError(message, status=404, param="model", code="model_not_found")
        self.service.require_model(name)
        self.service.require_ready()  # KServe's server has a readiness check at this path
        return _also(request, self._model(name), {"name": name, "ready": True})

    async def metrics(self, request: HttpRequest) -> Response:
        encoder, content_type = choose_encoder(request.headers.get("accept", ""))
        metrics = self.service.metrics
        shown = Totals(metrics) if is_unauthenticated(request.scope) else metrics
        return Response(encoder(shown), headers={"content-type": content_type})

    def _model(self, name: str) -> dict[str, object]:
        service, base = self.service, self.service.settings.model_name
        return {
            "id": name,
            "object": "model",
            "created": service.created,
            "owned_by": "ayaserver",
            "max_model_len": service.model.max_model_len if service.ready else None,
            "system_fingerprint": service.fingerprints.get(name),
            **({"parent": base} if name in service.adapters else {}),
        }


def _also(request: HttpRequest, openai: dict[str, Any], kserve: dict[str, Any]) -> Response:
    """Without a prefix, a path is in KServe's v1 protocol too. Each client reads its own keys."""
    return JSONResponse(openai | kserve if request.scope["path"].startswith("/v1/") else openai)


async def _explain(service: Service, request: HttpRequest, error: Exception) -> Response:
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
        known = ", ".join(f"/openai{path}" for path in formats.BY_PATH)
        message += f": {request.method} {path[:200]}. To generate text, POST to one of {known}."
    refused = RequestError(message, status=error.status_code, code=code)
    response = refusal(refused, record_of(request.scope), service)
    response.headers.update(error.headers or {})
    return response
