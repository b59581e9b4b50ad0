"""Short steps, captured once for each of a few sizes and then replayed with one launch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ayaserver.engine.execution.inputs import StepShape
from ayaserver.engine.execution.routing import Routing, runs_of
from ayaserver.engine.scheduling.request import Request
from ayaserver.engine.scheduling.scheduler import Chunk
from ayaserver.layers.decoder import Decoder

# In a graph every row reads its whole context. Past this many tokens read again for the rows of
# prompts, the plain step, which reads a context once, is faster.
MAX_REREAD_TOKENS = 65536


class Recorder:
    """Captures graphs that share one memory pool. This is the only part that needs a card."""

    def __init__(self, two_streams: bool) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        # Attention is a chain of small kernels: it goes first, and the MLP fills the gaps.
        self._side = torch.cuda.Stream(priority=-1) if two_streams else None
        # Newer torch frees a stream's BLAS workspace with any one of its graphs, while the others
        # still write there (pytorch/pytorch#193402). So they all live as long as the recorder.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def record(self, work: Callable[[torch.cuda.Stream | None], Tensor]) -> Callable[[], Tensor]:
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

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


class Graphs:
    def __init__(
        self,
        decoder: Decoder,
        sizes: Sequence[int],
        blocks: int,
        last_tokens: Tensor,
        two_streams: bool,
    ) -> None:
        self._decoder, self._blocks, self._last_tokens = decoder, blocks, last_tokens
        self._routing = Routing(decoder.lora_pool.names)
        self._graphs: dict[int, tuple[StepShape, Tensor, Callable[[], Tensor]]] = {}
        self.recorder = Recorder(two_streams)
        for size in sizes:
            self.capture(size)

    def capture(self, size: int) -> None:
        """With the decoder's present kernels, in place of any earlier graph of this size."""
        decoder, routing, last_tokens = self._decoder, self._routing, self._last_tokens
        shape = StepShape(size, size, self._blocks)
        packed = routing.prepend(shape.pack([], {}), size, []).to(last_tokens.device)

        def forward(side: torch.cuda.Stream | None) -> Tensor:
            groups, inputs = routing.split(packed, size)
            ids, batch = shape.unpack(inputs, [], last_tokens)
            return decoder.forward(ids, replace(batch, groups=groups), side)

        self._graphs[size] = shape, packed, self.recorder.record(forward)

    def replay(self, chunks: Sequence[Chunk], awaited: Mapping[Request, int]) -> Tensor | None:
        """The rows' hidden states, until the next replay; None if no graph suits this step."""
        rows = sum(chunk.rows for chunk in chunks)
        size = min((size for size in self._graphs if size >= rows), default=None)
        if size is None or sum((c.rows - 1) * c.end for c in chunks) > MAX_REREAD_TOKENS:
            return None
        if rows > len(chunks):  # a short prompt's tokens pass as so many sequences
            chunks = [
                chunk._replace(start=position, end=position + 1)
                for chunk in chunks
                for position in range(chunk.start, chunk.end)
            ]
        shape, packed, replay = self._graphs[size]
        inputs = self._routing.prepend(shape.pack(chunks, awaited), size, runs_of(chunks))
        packed.copy_(inputs.pin_memory() if packed.is_cuda else inputs, non_blocking=True)
        return replay()
