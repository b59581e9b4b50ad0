"""Keeps torch's rendezvous on loopback. Each of vLLM's workers imports this, as an extension.

torch listens on every address, whichever it is given. vLLM 0.24 always meets there, 0.32 only with
AITER, and 0.36 in a file.
"""

import socket
from importlib import import_module
from typing import Any

from torch.distributed import TCPStore


class WorkerExtension:
    """vLLM wants a class. The work is done by the import."""


def _store(host_name: str, port: int, is_master: bool = False, **named: Any) -> TCPStore:
    if is_master and host_name == "127.0.0.1":
        named["master_listen_fd"] = socket.create_server((host_name, port)).detach()
    return TCPStore(host_name, port, is_master=is_master, **named)


vars(import_module("torch.distributed.rendezvous"))["TCPStore"] = _store
