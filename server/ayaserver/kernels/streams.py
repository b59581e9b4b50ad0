"""More streams for a graph's branches."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")

URGENT, ORDINARY = -2, 0


def library_matmuls_may_overlap() -> bool:
    """Before 2.12, ROCm's torch gives all streams one hipBLASLt handle (pytorch/pytorch#179053).

    Two matmuls that use it at once can hang the card.
    """
    return not torch.version.hip or torch.__version__ >= "2.12.0a0"


@cache
def offshoot(stream: torch.cuda.Stream, priority: int) -> torch.cuda.Stream:
    """Always the same one, since a capture must find what its trial run allocated."""
    return torch.cuda.Stream(stream.device, priority)


def launch_both(small: Callable[[], object], large: Callable[[], T], fork: bool) -> T:
    """With `fork`, the small kernel runs on a stream of its own, where the large one hides it."""
    if not fork:
        small()
        return large()
    main = torch.cuda.current_stream()
    (side := offshoot(main, URGENT)).wait_stream(main)
    with torch.cuda.stream(side):
        small()
    result = large()
    main.wait_stream(side)
    return result
