"""A device's own bandwidth and matrix rate: `python -m ayaserver.verifying.card DEVICE DTYPE`."""

import sys
import time
from collections.abc import Callable

import torch

from ayaserver import isolated
from ayaserver.hardware.host import detect_host
from ayaserver.planning.speed import Rates
from ayaserver.units import GIB, MIB

SECONDS = 0.2  # for each timing


def measure_rates(device: torch.device, dtype: torch.dtype) -> Rates:
    is_gpu = device.type == "cuda"
    size, side = (GIB, 8192) if is_gpu else (256 * MIB, 768)  # more than any cache holds
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)
    matrix = torch.randn(side, side, dtype=dtype, device=device)

    def a_second(work: Callable[[], object]) -> float:
        def timed(count: int) -> float:
            started = time.perf_counter()
            for _ in range(count):
                work()
            if is_gpu:
                torch.cuda.synchronize(device)
            return (time.perf_counter() - started) / count

        timed(1)
        return 1 / timed(int(SECONDS / timed(1)) + 1)

    return Rates(
        bandwidth=size * max(a_second(source.sum), 2 * a_second(lambda: target.copy_(source))),
        matrix_rate=2 * side**3 * a_second(lambda: torch.nn.functional.linear(matrix, matrix)),
    )


if __name__ == "__main__":
    torch.set_num_threads(min(torch.get_num_threads(), detect_host().cpus))
    isolated.answer(measure_rates(torch.device(sys.argv[1]), getattr(torch, sys.argv[2])))
