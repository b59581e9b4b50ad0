"""The most memory that the engine has needed on each device since it became ready."""

import threading
import time
from collections.abc import Iterable

import torch

from ayaserver.hardware.detect import detect
from ayaserver.logs import host_bytes

SAMPLE_SECONDS = 0.005


class Peaks:
    def __init__(self) -> None:
        """Call this before the start. As in the plan, what is taken by now is not counted."""
        self._free = {f"cuda:{index}": gpu.free_bytes for index, gpu in enumerate(detect().gpus)}
        self._host_before = self._host_peak = host_bytes()
        self._devices: list[str] = []

    def watch(self, devices: Iterable[str]) -> None:
        """The start is left out, since its checks and tuning borrow memory that is still free."""
        self._devices = list(devices)
        for device in self._devices:
            if device == "cpu":
                threading.Thread(target=self._sample_host, daemon=True).start()
            else:
                torch.cuda.reset_peak_memory_stats(device)

    def read(self) -> dict[str, int]:
        host = self._host_peak - self._host_before
        return {each: host if each == "cpu" else self._on_card(each) for each in self._devices}

    def _on_card(self, device: str) -> int:
        """The driver's figure, with graphs and libraries, less the blocks that torch only keeps."""
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
        held = self._free[device] - torch.cuda.mem_get_info(device)[0]
        return held + torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)

    def _sample_host(self) -> None:
        while True:
            self._host_peak = max(self._host_peak, host_bytes())
            time.sleep(SAMPLE_SECONDS)
