"""Captures a step's launches once, so that they can be replayed with one."""

from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")
Uncaptured = Callable[[Callable[[], None]], None]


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
        return self.record_in_pieces(lambda _: work(self._side))

    def record_in_pieces(self, work: Callable[[Uncaptured], T]) -> Callable[[], T]:
        """`work` hands over what each replay is to call anew at that point, between two graphs."""
        pieces: list[Callable[[], None]] = []

        def begin() -> None:
            self._graphs.append(graph := torch.cuda.CUDAGraph())
            pieces.append(graph.replay)
            graph.capture_begin(self._pool)

        def uncaptured(piece: Callable[[], None]) -> None:
            self._graphs[-1].capture_end()
            pieces.append(piece)
            begin()

        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            work(lambda piece: piece())  # compiling and first allocations cannot be captured
            begin()
            try:
                result = work(uncaptured)
            finally:
                self._graphs[-1].capture_end()
        torch.cuda.synchronize()

        def replay() -> T:
            for piece in pieces:
                piece()
            return result

        return replay
