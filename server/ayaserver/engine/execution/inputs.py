"""A step's chunks as one array of integers, which reaches the device in one copy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ayaserver.engine.scheduling.blocks import SPARE_BLOCK
from ayaserver.engine.scheduling.request import Request
from ayaserver.engine.scheduling.scheduler import Chunk
from ayaserver.kernels.batch import Batch
from ayaserver.sizes import KV_BLOCK_TOKENS


@dataclass(frozen=True)
class StepShape:
    """The array's sizes. Rows and sequences that no chunk fills are harmless padding."""

    rows: int
    sequences: int
    blocks: int

    def pack(self, chunks: Sequence[Chunk], awaited: Mapping[Request, int]) -> Tensor:
        """`awaited` gives the place, among the tokens last sampled, of each token not yet read."""
        packed = np.zeros(self._stride * 4 + self.sequences * self.blocks, np.int32)
        token_ids, positions, slots, starts = packed[: self._stride * 4].reshape(4, -1)
        tables = packed[self._stride * 4 :].reshape(self.sequences, self.blocks)
        tables[:] = SPARE_BLOCK
        ids: list[int] = []
        places: list[int] = []
        blocks: list[int] = []  # numpy reads one long list far sooner than many short ones
        counts, held = [1] * self.sequences, [0] * self.sequences
        for index, (request, start, end, _) in enumerate(chunks):
            blocks += request.blocks
            # A negative id stands for a token that only the device knows so far.
            ids += request.tokens[start:end] or [~awaited[request]]
            places += range(start, end)
            counts[index], held[index] = end - start, len(request.blocks)
        tables[np.arange(self.blocks) < np.array(held)[:, None]] = blocks
        token_ids[: len(ids)], positions[: len(places)] = ids, places
        starts[1 : self.sequences + 1] = np.cumsum(counts)
        block, offset = np.divmod(positions[: self.rows], KV_BLOCK_TOKENS)
        owners = np.repeat(np.arange(self.sequences), counts)
        slots[: self.rows] = tables[owners, block] * KV_BLOCK_TOKENS + offset
        return torch.from_numpy(packed)

    def unpack(
        self, packed: Tensor, chunks: Sequence[Chunk], last_tokens: Tensor
    ) -> tuple[Tensor, Batch]:
        """The token ids and the batch, on the device of `packed`."""
        ids, positions, slots, starts = packed[: self._stride * 4].view(4, -1)
        ids = ids[: self.rows]
        padding = [1] * (self.sequences - len(chunks))
        batch = Batch(
            positions=positions[: self.rows],
            slots=slots[: self.rows],
            starts=starts[: self.sequences + 1],
            tables=packed[self._stride * 4 :].view(self.sequences, self.blocks),
            row_counts=[chunk.rows for chunk in chunks] + padding,
            context_lengths=[chunk.end for chunk in chunks] + padding,
        )
        return torch.where(ids < 0, last_tokens.index_select(0, (~ids).clamp(min=0)), ids), batch

    @property
    def _stride(self) -> int:
        # Triton compiles a kernel anew for an argument that is not aligned to 16 bytes.
        return self.rows // 4 * 4 + 4
