"""`ayaserver serve`: take the port, then hand over to KServe."""

import errno
import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import Iterator
from ipaddress import ip_address

from ayaserver import logs
from ayaserver.checks.machine import check_before_serving, this_machine
from ayaserver.errors import StartupError
from ayaserver.logs import log
from ayaserver.settings import Settings


def run(settings: Settings) -> int:
    # Until the event loop takes over there is nothing to finish, and process 1 of a container
    # would ignore a signal that has no handler.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    signal.signal(signal.SIGHUP, _on_hangup)
    secure = _check_certificate(settings)
    listener = _listen(settings.host, settings.http_port)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"{'https' if secure else 'http'}://{host}:{settings.http_port}"
    logs.event("listening", url=url, model=settings.model_name)
    if settings.host == Settings.host:
        log.info("Only this machine can connect. --host 0.0.0.0 lets others in.")
    for name, reason in idle_flags(settings, ip_address(listener.getsockname()[0]).is_loopback):
        log.warning("--%s has no effect: %s.", name, reason)
    check_before_serving(settings, this_machine())
    if not settings.trust_remote_code:  # a checkpoint's own tokenizer may need it
        _hide_torch()

    # KServe parses the command line when it is imported, and would take ours for its own.
    kserve_flags = ["--configure_logging=false", f"--enable_docs_url={settings.enable_docs_url}"]
    ours, sys.argv[1:] = sys.argv[1:], kserve_flags
    from ayaserver.model_server import Server

    sys.argv[1:] = ours
    Server(settings, listener, url).run()
    logs.event("stopped")
    return 0


def idle_flags(settings: Settings, loopback_only: bool) -> Iterator[tuple[str, str]]:
    """Each flag that is set but needs another, with the reason."""
    if settings.allowed_hosts and (settings.requires_key or not loopback_only):
        yield "allowed_hosts", "only a server on loopback without a key checks Host"
    if settings.enable_ssl_refresh and not settings.ssl_certfile:
        yield "enable_ssl_refresh", "without --ssl_certfile, HTTP is not encrypted"
    for name in ("grpc_port", "grpc_max_send_message_length", "grpc_max_receive_message_length"):
        if getattr(settings, name) != getattr(Settings, name) and not settings.enable_grpc:
            yield name, "gRPC is off without --enable_grpc"


def _on_hangup(*_: object) -> None:
    """Operators send SIGHUP to make a server reload, and by default it would kill this one."""
    log.warning(
        "SIGHUP has no effect: the server goes on. A changed keys file is read without it, "
        "other settings need a restart, and SIGTERM stops the server."
    )


def _hide_torch() -> None:
    """This process only tokenizes, and transformers loads seconds sooner if it finds no torch."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    logging.getLogger("transformers").addFilter(
        lambda record: "PyTorch was not found" not in record.getMessage()
    )


def _check_certificate(settings: Settings) -> bool:
    """Return whether to serve HTTPS."""
    if not settings.ssl_certfile:
        return False
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password="")
    except OSError as error:
        raise StartupError(
            f"Cannot use --ssl_certfile {settings.ssl_certfile} with --ssl_keyfile "
            f"{settings.ssl_keyfile}: {error.strerror}. Give a PEM certificate and its "
            "unencrypted key."
        ) from None
    return True


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError, TypeError) as error:
        problem = {
            errno.EADDRINUSE: "the port is in use. Stop what holds it, or change --http_port",
            errno.EACCES: "only root may use this port. Choose an --http_port above 1023",
        }.get(getattr(error, "errno", 0), "this machine has no such address. Change --host")
        raise StartupError(f"Cannot listen on {host} port {port}: {problem}.") from None
    # Connections inherit this. Without it a streamed token could wait for the next one.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
