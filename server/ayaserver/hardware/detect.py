"""The cards that are present, as torch sees them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ayaserver import isolated
from ayaserver.errors import StartupError
from ayaserver.hardware.cards import Gpu, Hardware, identify
from ayaserver.hardware.host import detect_host

_DETECT_SECONDS = 120
_DRIVER_FILES = ("/dev/kfd", "/dev/nvidiactl", "/dev/dxg")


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
            gpu = Gpu(
                name=card.name,
                target=target,
                total_bytes=total,
                free_bytes=free,
                compute_units=getattr(card, "multi_processor_count", None),
            )
            gpus.append(replace(gpu, bandwidth=_bandwidth(gpu, card)))
    except RuntimeError as error:
        raise _undetected(str(error).partition("\n")[0]) from None
    return Hardware(gpus=tuple(gpus), host=detect_host())


def detect_in_subprocess() -> Hardware:
    if not any(Path(path).exists() for path in _DRIVER_FILES):
        return Hardware(gpus=(), host=detect_host())  # spares the import of torch
    try:
        found = isolated.ask(__name__, answer_type=Hardware | str, seconds=_DETECT_SECONDS)
    except isolated.NoAnswerError as error:
        raise _undetected(f"the {'driver' if error.hung else 'probe'} {error}") from None
    if isinstance(found, str):
        raise StartupError(found)
    return found


def _bandwidth(gpu: Gpu, properties: Any) -> float | None:
    if spec := identify(gpu):
        return spec.bandwidth
    kilohertz = getattr(properties, "memory_clock_rate", 0)
    bits = getattr(properties, "memory_bus_width", 0)
    return (2 * kilohertz * 1000 * bits / 8 or None) if gpu.target.startswith("sm_") else None


def _undetected(reason: str) -> StartupError:
    return StartupError(f"Cannot query the GPUs: {reason}. Run `ayaserver doctor`.")


if __name__ == "__main__":
    try:
        isolated.answer(detect())
    except StartupError as failure:
        isolated.answer(str(failure))
