"""The engine process: `python -m ayaserver.engine FD`, where FD is a socket to the front."""

import os
import sys

from ayaserver import logs
from ayaserver.engine.ending import ending_the_process
from ayaserver.grammars.pool import Pool
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import Start, Trying


def main() -> None:
    # OpenMP reads this as torch loads. Its threads would spin, and lose their cores to any busy
    # neighbour just when they are needed.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    link = Link(int(sys.argv[1]))
    start = link.inbox.get()
    assert isinstance(start, Start)
    logs.configure(start.settings.log_format, start.settings.log_level)
    with ending_the_process(link):
        grammars = Pool.for_checkpoint(start.checkpoint)
        # These import torch, which takes seconds: by now, the death of the front is noticed.
        from ayaserver.engine.loop import Loop
        from ayaserver.engine.starting.start import start_engine

        engine, capacity = start_engine(start, lambda trial: link.send(Trying(trial)))
        link.send(capacity)
        Loop(engine, start.checkpoint, link.inbox, link.send, grammars).run()


if __name__ == "__main__":
    main()
