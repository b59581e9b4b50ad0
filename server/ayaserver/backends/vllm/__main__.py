"""The process that holds vLLM: `python -m ayaserver.backends.vllm FD`, with a socket as FD."""

import os
import sys

from ayaserver import logs
from ayaserver.backends.vllm.output import VllmOutput
from ayaserver.errors import StartupError
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import Failure, Start


def main() -> None:
    front = Link(int(sys.argv[1]))
    start = front.inbox.get()
    assert isinstance(start, Start)
    output = VllmOutput(start.settings.log_format, start.settings.log_level)
    try:
        from ayaserver.backends.vllm.startup import run

        run(start.settings, start.checkpoint, front)
    except StartupError as error:
        output.settle()
        front.send(Failure(str(error)))
    except (Exception, SystemExit) as error:
        cause = output.root_cause()
        if cause is None:
            logs.log.exception("vLLM failed")
        front.send(Failure(f"vLLM failed: {cause or f'{type(error).__name__}: {error}'}"))
    os._exit(1)  # the front ends what is left; vLLM's own clean-up can hang


if __name__ == "__main__":
    main()
