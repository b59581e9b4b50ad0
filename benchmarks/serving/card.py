"""The card: its name and its memory. torch.cuda covers AMD's cards too."""

import json
import platform
import subprocess
import sys
import time
from importlib import metadata

import psutil


def describe() -> dict:
    """Measure in a child, so that this process holds no memory on the card."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        used_bytes()  # imports torch meanwhile
        output = child.communicate()[0]
    if child.returncode:
        raise SystemExit("The card could not be measured: see the error above.")
    packages = ("torch", "triton", "transformers", "vllm")
    versions = {name: metadata.version(name) for name in packages if _is_installed(name)}
    return json.loads(output.splitlines()[-1]) | {"versions": versions}


def _is_installed(package: str) -> bool:
    return bool(list(metadata.distributions(name=package)))


class MemoryWatch:
    """The most memory that the driver reports in use, above what was in use at first."""

    def __init__(self) -> None:
        self._idle = self._peak = used_bytes()

    @property
    def peak_bytes(self) -> int:
        return self._peak - self._idle

    def sample(self) -> None:
        self._peak = max(self._peak, used_bytes())

    def wait_until_released(self) -> None:
        wait_until_used(self._idle + 2**27, seconds=30)


def wait_until_used(most_bytes: float, seconds: float) -> None:
    """The driver frees a process's memory some time after its end."""
    deadline = time.monotonic() + seconds
    while used_bytes() > max(most_bytes, 0) and time.monotonic() < deadline:
        time.sleep(0.05)


def used_bytes() -> int:
    import torch

    try:
        return torch.cuda.device_memory_used(0)
    except Exception:  # no card, or neither nvidia-ml-py nor amdsmi: memory goes unreported
        return 0


def _facts() -> dict:
    import torch

    if on_gpu := torch.cuda.is_available():
        device, free = torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0]
    else:
        device = f"{platform.machine()} CPU, {psutil.cpu_count()} cores"
        free = psutil.virtual_memory().available
    return {"device": device, "on_gpu": on_gpu, "free_bytes": free}


if __name__ == "__main__":
    print(json.dumps(_facts()))
