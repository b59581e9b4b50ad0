"""The command line: read the settings, run one command, and report why it failed."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ayaserver import logs
from ayaserver.errors import StartupError
from ayaserver.logs import log
from ayaserver.settings import parse, parse_log_settings

_KUBERNETES_LOG = Path("/dev/termination-log")
_KUBERNETES_LOG_BYTES = 4096  # the kubelet keeps only the end of a longer message


def main(argv: Sequence[str] | None = None) -> int:
    # Spinning threads lose their cores to a busy neighbour.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    argv = sys.argv[1:] if argv is None else argv
    settings = parse_log_settings(argv, os.environ)
    logs.configure(settings.log_format)
    command = None
    try:
        command, settings = parse(argv, os.environ)
        logs.configure(settings.log_format, settings.log_level)
        if settings.hf_token:
            os.environ["HF_TOKEN"] = settings.hf_token
        for notice in settings.notices:
            log.warning(notice)
        status = importlib.import_module(f"ayaserver.commands.{command}").run(settings)
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        expected = isinstance(error, StartupError)
        message = str(error) if expected else f"Unexpected {type(error).__name__}: {error}"
        log.error(message, exc_info=not expected)
        _write_termination_log(settings.termination_log, logs.redact(message))
        status = 1
    if command == "serve":
        # A normal exit would wait for any thread that is still downloading or loading.
        sys.stdout.flush()
        os._exit(status)
    return status


def _write_termination_log(chosen: str | None, message: str) -> None:
    """Leave the message where `kubectl describe pod` shows it."""
    if chosen is None and not _KUBERNETES_LOG.exists():
        return
    path = Path(chosen or _KUBERNETES_LOG)
    start = message.encode(errors="replace")[:_KUBERNETES_LOG_BYTES].decode(errors="ignore")
    try:
        path.write_text(start, encoding="utf-8")
    except OSError as error:
        log.warning("Could not write the termination log %s: %s.", path, error.strerror)


if __name__ == "__main__":
    sys.exit(main())
