"""The cards to plan for: those that are present, or those that the user names."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ayaserver.errors import StartupError
from ayaserver.placement.host import Host, detect_host
from ayaserver.placement.memory import GIB

MAX_NAMED_GPUS = 64
_DETECT_SECONDS = 120
_DRIVER_FILES = ("/dev/kfd", "/dev/nvidiactl", "/dev/dxg")


@dataclass(frozen=True, kw_only=True)
class Gpu:
    name: str
    target: str  # such as gfx90a or sm_90
    total_bytes: int
    free_bytes: int
    bandwidth: float | None = None  # the maker's figure, in bytes a second

    @property
    def dtypes(self) -> tuple[str, ...]:
        if self.target.startswith("sm_"):
            bfloat16 = int(self.target.removeprefix("sm_")) >= 80
        else:
            bfloat16 = not re.fullmatch(r"gfx(8..|90[0-6c]|10..)", self.target)
        return ("float32", "float16", "bfloat16") if bfloat16 else ("float32", "float16")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    gpus: tuple[Gpu, ...]  # cuda:0 first
    host: Host


def _card(name: str, target: str, gib: int, terabytes_a_second: float) -> Gpu:
    size, bandwidth = gib * GIB, terabytes_a_second * 1e12
    return Gpu(name=name, target=target, total_bytes=size, free_bytes=size, bandwidth=bandwidth)


# Each card as the devices that torch sees.
CARDS = {
    "mi100": (_card("MI100", "gfx908", 32, 1.2),),
    "mi210": (_card("MI210", "gfx90a", 64, 1.6),),
    "mi250x": (_card("MI250X die", "gfx90a", 64, 1.6),) * 2,
    "mi300x": (_card("MI300X", "gfx942", 192, 5.3),),
    "mi300x-dpx": (_card("MI300X DPX partition", "gfx942", 96, 5.3 / 2),),
    "mi300x-cpx": (_card("MI300X CPX partition", "gfx942", 24, 5.3 / 8),),
}


def named(spec: str) -> Hardware:
    """Empty cards by name, such as `mi210`, `2xmi210` or `mi210,mi100`, on this host."""
    gpus: tuple[Gpu, ...] = ()
    for part in spec.lower().replace("_", "-").split(","):
        match = re.fullmatch(r"\s*(?:([0-9]{1,9})\s*[x×]\s*)?(\S+)\s*", part)
        if not match or match[2] not in CARDS:
            raise StartupError(
                f"--gpu {spec!r} names no known card. Choose from {', '.join(CARDS)}, "
                "with a count in front for several, as in 2xmi210."
            )
        card, number = CARDS[match[2]], int(match[1] or 1)
        if not 0 < number * len(card) <= MAX_NAMED_GPUS - len(gpus):
            raise StartupError(f"--gpu {spec!r} must name from 1 to {MAX_NAMED_GPUS} GPUs.")
        gpus += card * number
    return Hardware(gpus=gpus, host=detect_host())


def detect() -> Hardware:
    """Ask torch. This initialises every GPU, so the front uses `detect_in_subprocess`."""
    import torch

    gpus = []
    try:
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
            free, total = torch.cuda.mem_get_info(index)
            card = torch.cuda.get_device_properties(index)
            if torch.version.hip:
                target = card.gcnArchName.partition(":")[0]
            else:
                target = f"sm_{card.major}{card.minor}"
            bandwidth = _bandwidth(card, target, total)
            gpus.append(
                Gpu(
                    name=card.name,
                    target=target,
                    total_bytes=total,
                    free_bytes=free,
                    bandwidth=bandwidth,
                )
            )
    except RuntimeError as error:
        raise _undetected(str(error).partition("\n")[0]) from None
    return Hardware(gpus=tuple(gpus), host=detect_host())


def detect_in_subprocess() -> Hardware:
    if not any(Path(path).exists() for path in _DRIVER_FILES):
        return Hardware(gpus=(), host=detect_host())  # spares the import of torch
    command = [sys.executable, "-m", "ayaserver.placement.hardware"]
    try:
        child = subprocess.run(command, capture_output=True, text=True, timeout=_DETECT_SECONDS)
    except subprocess.TimeoutExpired:
        raise _undetected(f"the driver gave no answer in {_DETECT_SECONDS} s") from None
    if child.returncode:
        last_line = child.stderr.strip().rpartition("\n")[2]
        raise _undetected(last_line or f"the probe ended with status {child.returncode}")
    return msgspec.json.decode(child.stdout.splitlines()[-1], type=Hardware)


def _bandwidth(properties: Any, target: str, total_bytes: int) -> float | None:
    for card, *_ in CARDS.values():
        if card.target == target and card.bandwidth:
            # A partition gets its share of the whole card's memory channels.
            share = min(1, total_bytes / card.total_bytes) if target == "gfx942" else 1
            return card.bandwidth * share
    kilohertz = getattr(properties, "memory_clock_rate", 0)
    bits = getattr(properties, "memory_bus_width", 0)
    return (2 * kilohertz * 1000 * bits / 8 or None) if target.startswith("sm_") else None


def _undetected(reason: str) -> StartupError:
    return StartupError(f"Cannot query the GPUs: {reason}. Run `ayaserver doctor`.")


if __name__ == "__main__":
    try:
        print(msgspec.json.encode(detect()).decode())
    except StartupError as failure:
        sys.exit(str(failure.__context__).partition("\n")[0])
