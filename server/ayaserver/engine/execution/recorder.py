"""Captures a short step once, so that it can be replayed with one launch."""

from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


class Recorder:
    """Captures graphs that share one memory pool. This is the only part that needs a card."""

    def __init__(self, two_streams: bool) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        # Attention is a chain of small kernels: it goes first, and the MLP fills the gaps.
        self._side = torch.cuda.Stream(priority=-1) if two_streams else None
        # Newer torch frees a stream's BLAS workspace with any one of its graphs, while the others
        # still write there (pytorch/pytorch#193402). So they all live as long as the recorder.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def record(self, work: Callable[[torch.cuda.Stream | None], T]) -> Callable[[], T]:
        """`work` takes the side stream. Its replay reads and writes the same tensors each time."""
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            work(self._side)  # compiling and first allocations cannot happen during a capture
            graph.capture_begin(self._pool)
            try:
                result = work(self._side)
            finally:
                graph.capture_end()
        torch.cuda.synchronize()

        def replay() -> T:
            graph.replay()
            return result

        return replay
