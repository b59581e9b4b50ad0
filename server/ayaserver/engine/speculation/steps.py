"""The forward pass of a step of trees.

The host says only which nodes of whose trees the rows are. Their tokens and positions are on the
device, since the step before may not have been read yet.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ayaserver.engine.execution.routing import Routing
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.scheduling.blocks import SPARE_BLOCK
from ayaserver.kernels.batch import Batch, upload
from ayaserver.kernels.trees import NODES
from ayaserver.sizes import KV_BLOCK_TOKENS


class Share(NamedTuple):
    """One request's part of the step: the first nodes of the tree in its seat."""

    seat: int
    rows: int
    blocks: list[int]
    adapter: str = ""


@dataclass(frozen=True, order=True)
class TreeShape:
    """The sizes of a step's inputs. Rows that no share fills are a root in the spare seat."""

    rows: int
    sequences: int

    def pack(self, shares: Sequence[Share], blocks: int, spare_seat: int) -> Tensor:
        stride = self._stride
        packed = np.zeros(3 * stride + (self.sequences + 1) * blocks, np.int32)
        nodes, owners, starts = packed[: 3 * stride].reshape(3, -1)
        tables = packed[3 * stride :].reshape(-1, blocks)
        nodes[:], owners[:], tables[:] = spare_seat * NODES, self.sequences, SPARE_BLOCK
        row = 0
        for index, (seat, rows, table, _) in enumerate(shares):
            nodes[row : row + rows] = range(seat * NODES, seat * NODES + rows)
            owners[row : row + rows] = index
            tables[index, : len(table)] = table
            row += rows
            starts[index + 1 :] = row
        return torch.from_numpy(packed)

    def unpack(self, packed: Tensor, trees: Tensor, widest: int) -> tuple[Tensor, Batch]:
        nodes, owners, starts = packed[: 3 * self._stride].view(3, -1)
        tables = packed[3 * self._stride :].view(self.sequences + 1, -1)
        ids, _, ancestors, positions, places = trees.flatten(1)[:, nodes][:, : self.rows]
        blocks = tables[owners[: self.rows], places // KV_BLOCK_TOKENS]
        slots = (places % KV_BLOCK_TOKENS).add_(blocks, alpha=KV_BLOCK_TOKENS)
        counts = [min(widest, self.rows)] * self.sequences
        return ids, Batch(positions, slots, starts, tables, counts, [], ancestors)

    @property
    def _stride(self) -> int:
        # Triton compiles a kernel anew for an argument that is not aligned to 16 bytes.
        return max(self.rows, self.sequences) // 4 * 4 + 4


class TreeSteps:
    def __init__(self, runner: Runner, trees: Tensor, widest: int) -> None:
        self._runner, self._trees, self._widest = runner, trees, widest
        self._routing = Routing(runner.decoder.lora_pool.names)
        self._graphs: dict[TreeShape, tuple[Tensor, Callable[[], Tensor]]] = {}
        self._slots: dict[TreeShape, Tensor] = {}

    def capture(self, shapes: Sequence[TreeShape]) -> None:
        assert self._runner.graphs
        for shape in sorted(shapes, reverse=True):  # so that the others reuse the largest's memory
            packed = self._pack(shape, []).to(self._trees.device)
            work = partial(self._forward, shape, packed)
            self._graphs[shape] = packed, self._runner.graphs.recorder.record(work)

    def forward(self, shares: Sequence[Share]) -> tuple[Tensor, Tensor]:
        """The rows' hidden states and their slots in the cache, until the next step."""
        rows = sum(share.rows for share in shares)
        fitting = (s for s in self._graphs if s.rows >= rows and s.sequences >= len(shares))
        shape = min(fitting, default=TreeShape(rows, len(shares)))
        inputs = self._pack(shape, shares)
        if shape not in self._graphs:
            hidden = self._forward(shape, upload(inputs, self._trees.device), None)
            return hidden, self._slots.pop(shape)
        packed, replay = self._graphs[shape]
        packed.copy_(inputs.pin_memory() if packed.is_cuda else inputs, non_blocking=True)
        return replay()[:rows], self._slots[shape]

    def _pack(self, shape: TreeShape, shares: Sequence[Share]) -> Tensor:
        packed = shape.pack(shares, self._runner.table_blocks, self._trees.shape[1] - 1)
        return self._routing.prepend(packed, shape.rows, ((s.adapter, s.rows) for s in shares))

    def _forward(self, shape: TreeShape, packed: Tensor, side: torch.cuda.Stream | None) -> Tensor:
        decoder = self._runner.decoder
        groups, packed = self._routing.split(packed, shape.rows)
        ids, batch = shape.unpack(packed, self._trees, self._widest)
        batch = replace(batch, groups=groups)
        self._slots[shape] = batch.slots
        return decoder.forward(ids.to(decoder.embeddings.device), batch, side)
