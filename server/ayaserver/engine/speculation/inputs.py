"""The inputs of a step of trees.

The host says only which nodes of whose trees the step has. Their ids and positions are on the
device, since the step before may not have been read yet.
"""

import numpy as np
import torch
from torch import Tensor

from ayaserver.engine.execution.forward import Shape
from ayaserver.engine.scheduling.blocks import SPARE_BLOCK
from ayaserver.engine.scheduling.step import Step
from ayaserver.engine.speculation.drafter import Drafter
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.speculation.trees import NODES
from ayaserver.sizes import KV_BLOCK_TOKENS


class TreeInputs:
    def __init__(
        self, drafter: Drafter, widest: int, table_blocks: int, ids_device: torch.device
    ) -> None:
        self._trees, self._request_slots = drafter.state.trees, drafter.request_slots
        self._widest, self._table_blocks, self._ids_device = widest, table_blocks, ids_device
        self.device = self._trees.device

    def as_decodes(self, step: Step) -> Step:
        return step

    def pack(self, shape: Shape, step: Step) -> Tensor:
        """Padding tokens are the root of the spare last tree."""
        packed = np.zeros(3 * shape.stride + (shape.sequences + 1) * self._table_blocks, np.int32)
        nodes, owners, query_starts = packed[: 3 * shape.stride].reshape(3, -1)
        block_tables = packed[3 * shape.stride :].reshape(-1, self._table_blocks)
        nodes[:] = (self._trees.shape[1] - 1) * NODES
        owners[:], block_tables[:], end = shape.sequences, SPARE_BLOCK, 0
        for index, chunk in enumerate(step):
            root, blocks = self._request_slots.taken[chunk.sequence] * NODES, chunk.sequence.blocks
            start, end = end, end + chunk.num_tokens
            nodes[start:end], owners[start:end] = range(root, root + end - start), index
            block_tables[index, : len(blocks)] = blocks
            query_starts[index + 1 :] = end
        return torch.from_numpy(packed)

    def unpack(self, shape: Shape, packed: Tensor, step: Step) -> tuple[Tensor, Batch]:
        nodes, owners, query_starts = packed[: 3 * shape.stride].view(3, -1)
        block_tables = packed[3 * shape.stride :].view(shape.sequences + 1, -1)
        ids, _, ancestors, positions, places = self._trees.flatten(1)[:, nodes][:, : shape.tokens]
        blocks = block_tables[owners[: shape.tokens], places // KV_BLOCK_TOKENS]
        slot_mapping = (places % KV_BLOCK_TOKENS).add_(blocks, alpha=KV_BLOCK_TOKENS)
        lengths = [min(self._widest, shape.tokens)] * shape.sequences
        batch = Batch(positions, slot_mapping, query_starts, block_tables, lengths, [], ancestors)
        return ids.to(self._ids_device), batch
