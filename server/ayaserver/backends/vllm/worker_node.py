"""A node that holds a share of the model for node 0, which alone has the API."""

import os
import socket
import sys
import threading
import time
from argparse import Namespace
from contextlib import suppress

from ayaserver.errors import StartupError
from ayaserver.logs import event
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import Failure


def work_for_first_node(words: list[str], options: Namespace, front: Link) -> None:
    """Run `vllm serve --headless` until either node ends, and then raise or exit."""
    from vllm.entrypoints.cli.main import main

    first = options.master_addr, options.master_port
    event(
        "this is a worker node: it stays live but never ready, as requests go to node 0",
        node_rank=options.node_rank,
        first_node=f"{first[0]}:{first[1]}",
    )
    threading.Thread(target=_end_with, args=(first, front), daemon=True).start()
    others = [word for word in words if not word.startswith("--model=")]
    sys.argv = ["vllm", "serve", options.model, "--headless", *others]
    main()
    raise StartupError("vLLM's workers on this node have ended. See the log of node 0 too.")


def _end_with(first: tuple[str, int], front: Link) -> None:
    """vLLM's workers would wait for ever for a node 0 that has gone, and never join a new one."""
    while True:
        try:
            connection = socket.create_connection(first)
            break
        except OSError:
            time.sleep(1)
    # Keep-alive probes notice a machine that goes without closing the connection.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
        connection.setsockopt(socket.IPPROTO_TCP, option, 10)
    with suppress(OSError):
        connection.recv(1)  # torch's rendezvous never speaks first
    front.send(Failure("Node 0 has ended, so this node ends too. They must start together."))
    os._exit(1)
