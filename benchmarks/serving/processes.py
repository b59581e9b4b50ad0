"""Starting and ending a contender, and reading what it says of itself."""

import contextlib
import http.client
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def running(command: list[str], env: dict[str, str], log: Path) -> Iterator[subprocess.Popen]:
    with log.open("w") as file:
        process = subprocess.Popen(
            command, env=os.environ | env, stdout=file, stderr=file, start_new_session=True
        )
    # Its input closes when we die, so even a SIGKILL leaves no server holding the card.
    watch = ["sh", "-c", f"read _; kill -9 -{process.pid}"]
    watcher = subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield process
    finally:
        end(process)
        watcher.kill()
        watcher.communicate()


def end(process: subprocess.Popen) -> None:
    """Nothing is left to finish, and an orderly shutdown would only hold the card."""
    family = []
    with contextlib.suppress(psutil.NoSuchProcess):
        if process.poll() is None:
            family = psutil.Process(process.pid).children(recursive=True)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, 9)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def wait_until_ready(
    process: subprocess.Popen,
    port: int,
    path: str,
    timeout: float,
    meanwhile: Callable[[], None],
    since: float | None = None,
) -> None:
    deadline = (since or time.monotonic()) + timeout
    while not _answers(port, path):
        if process.poll() is not None:
            raise RuntimeError(f"it exited with status {process.returncode} before it was ready")
        if time.monotonic() > deadline:
            raise RuntimeError(f"it was not ready after {timeout:g} s (--start_timeout)")
        meanwhile()
        time.sleep(0.1)


def _answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def sizes_in_log(log: Path, program: str) -> dict[str, int]:
    """The weights' size as the engine logged it, and for ours the plan too."""
    text = log.read_text(errors="replace")
    if program == "vllm":
        loaded = re.search(r"Model loading took ([\d.]+) GiB", text)
        return {"weights_bytes": int(float(loaded[1]) * 2**30)} if loaded else {}
    found = re.findall(r'"(weights_bytes|kv_cache_tokens)": (\d+)', text)
    sizes = {name: int(value) for name, value in reversed(found)}
    if planned := re.search(r'"planned_gib": ([\d.]+)', text):
        sizes["planned_bytes"] = int(float(planned[1]) * 2**30)
    return sizes


def log_tail(log: Path) -> list[str]:
    return log.read_text(errors="replace").splitlines()[-40:] if log.exists() else []
