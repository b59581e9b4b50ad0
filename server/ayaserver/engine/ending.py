"""How an engine's process ends. It imports no torch, so that a failed import is reported too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ayaserver import logs
from ayaserver.errors import StartupError
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import Failure


@contextmanager
def ending_the_process(link: Link) -> Iterator[None]:
    """The front is first told of any error."""
    try:
        yield
    except StartupError as error:
        link.send(Failure(str(error)))
    except Exception as error:
        logs.log.exception("The engine failed")
        link.send(Failure(f"The engine failed with {type(error).__name__}: {error}"))
    os._exit(1)  # a broken GPU context can hang the interpreter's clean-up
