"""The card: its name, copy bandwidth and memory in use. torch.cuda covers AMD's cards too."""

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
        _used_bytes()  # imports torch meanwhile
        output = child.communicate()[0]
    if child.returncode:
        raise SystemExit("The card could not be measured: see the error above.")
    packages = ("torch", "triton", "transformers", "vllm", "bitsandbytes")
    versions = {name: metadata.version(name) for name in packages if _is_installed(name)}
    return json.loads(output.splitlines()[-1]) | {"versions": versions}


def _is_installed(package: str) -> bool:
    return bool(list(metadata.distributions(name=package)))


class MemoryWatch:
    """The most memory that the driver reports in use, above what was in use at first."""

    def __init__(self) -> None:
        self._idle = self._peak = _used_bytes()

    @property
    def peak_bytes(self) -> int:
        return self._peak - self._idle

    def sample(self) -> None:
        self._peak = max(self._peak, _used_bytes())

    def wait_until_released(self) -> None:
        deadline = time.monotonic() + 30
        while _used_bytes() > self._idle + 2**27 and time.monotonic() < deadline:
            time.sleep(0.05)


def _used_bytes() -> int:
    import torch

    try:
        return torch.cuda.device_memory_used(0)
    except Exception:  # no card, or neither nvidia-ml-py nor amdsmi: memory goes unreported
        return 0


def _copy_bytes_per_s() -> float:
    import torch

    source = torch.randint(256, (2**31,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    seconds = []
    for _ in range(15):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1e3)
    return 2 * source.nbytes / sorted(seconds)[len(seconds) // 2]  # read once, written once


def _facts() -> dict:
    import torch

    if torch.cuda.is_available():
        free, total = torch.cuda.mem_get_info()
        facts = {"device": torch.cuda.get_device_name(), "copy_bytes_per_s": _copy_bytes_per_s()}
    else:
        free, total = psutil.virtual_memory().available, psutil.virtual_memory().total
        facts = {"device": f"{platform.machine()} CPU, {psutil.cpu_count()} cores"}
    return facts | {"free_bytes": free, "memory_bytes": total}


if __name__ == "__main__":
    print(json.dumps(_facts()))
