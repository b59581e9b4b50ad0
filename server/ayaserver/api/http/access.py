"""Who gets in. A server with keys asks for one, and one without keeps other sites' pages out."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ayaserver.api.callers import CALLER, Caller
from ayaserver.api.http.keys import Keys
from ayaserver.api.http.responses import record_of, refusal
from ayaserver.api.service import Service
from ayaserver.errors import RequestError

_PROBES = re.compile(
    r"/|/metrics|/health|/openai/health|/v2/health/(live|ready)"
    r"|/v1/models/.+|/v2/models/.+/ready"
)
_UNAUTHENTICATED = "ayaserver.unauthenticated"


def is_unauthenticated(scope: Scope) -> bool:
    """Whether the server has keys, and this request, to an open route, has none of them."""
    return _UNAUTHENTICATED in scope


class KeyGuard:
    """Closes every route but probes and metrics."""

    def __init__(self, app: ASGIApp, service: Service, keys: Keys) -> None:
        self._app, self._service, self._keys = app, service, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif caller := self._caller(Headers(scope=scope)):
            token = CALLER.set(caller)
            try:
                await self._app(scope, receive, send)
            finally:
                CALLER.reset(token)
        elif self._is_probe(scope):
            await self._app({**scope, _UNAUTHENTICATED: True}, receive, send)
        else:
            error = RequestError(
                "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY' or "
                "'X-Api-Key: KEY'.",
                status=401,
                code="invalid_api_key",
            )
            await refusal(error, record_of(scope), self._service)(scope, receive, send)

    def _caller(self, headers: Headers) -> Caller | None:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        sent = bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")
        found = (self._keys.find(key.strip().encode("latin-1")) for key in sent if key)
        return next(filter(None, found), None)

    def _is_probe(self, scope: Scope) -> bool:
        path, prefix = scope["path"], self._service.settings.openai_route_prefix
        probe = _PROBES.fullmatch(path) or path == f"{prefix}/health"
        return path == "/ping" or (bool(probe) and scope["method"] in ("GET", "HEAD"))


class SiteGuard:
    """A browser lets any page post to any address that its user can reach.

    A page can also point its own name at 127.0.0.1, and then only `Host` gives it away.
    """

    def __init__(self, app: ASGIApp, service: Service, loopback_only: bool) -> None:
        self._app, self._service = app, service
        settings = service.settings
        self._origins = settings.allowed_origins
        self._hosts = (settings.host.lower(), *settings.allowed_hosts) if loopback_only else ("*",)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (error := self._objection(Headers(scope=scope))):
            app = refusal(error, record_of(scope), self._service)
        await app(scope, receive, send)

    def _objection(self, headers: Headers) -> RequestError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if host and not self._is_ours(host):
            return RequestError(
                f"This server has no API key and listens only on loopback, so it does not answer "
                f"as {host[:200]!r}. Call it as localhost, or start it with --api_key or with "
                "that name in --allowed_hosts.",
                status=403,
                code="forbidden_host",
            )
        if site := headers.get("sec-fetch-site"):  # unlike Host, no proxy rewrites this
            is_foreign = site not in ("same-origin", "none")
        else:  # browsers send it only to HTTPS and loopback
            is_foreign = bool(origin) and origin.partition("://")[2] != host
        if is_foreign and not {"*", origin}.intersection(self._origins):
            return RequestError(
                "This server has no API key, so it does not answer another site's page. Start it "
                "with --api_key, or with the page's origin in --allowed_origins.",
                status=403,
                code="forbidden_origin",
            )
        return None

    def _is_ours(self, host: str) -> bool:
        if "*" in self._hosts:
            return True
        with suppress(ValueError):
            name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
            if name in self._hosts or name.rpartition(".")[2] == "localhost":
                return True
            address = ip_address(name)
            return address.is_loopback or address.is_unspecified  # 0.0.0.0 reaches loopback too
        return False
