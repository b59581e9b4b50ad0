"""The inputs of a plain step."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ayaserver.engine.execution.forward import Shape
from ayaserver.engine.scheduling.blocks import SPARE_BLOCK
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk, Step
from ayaserver.kernels.batch import Batch
from ayaserver.sizes import KV_BLOCK_TOKENS


class PlainInputs:
    def __init__(self, max_running: int, table_blocks: int, device: torch.device) -> None:
        self.table_blocks, self.device = table_blocks, device
        self._last_tokens = torch.zeros(max_running, dtype=torch.int32, device=device)
        self._last_rows: Mapping[Sequence, int] = {}

    def keep(self, tokens: Tensor, rows: Mapping[Sequence, int]) -> None:
        """The tokens last sampled stay on the device, since the next step comes before the read."""
        self._last_tokens[: len(tokens)], self._last_rows = tokens, rows

    def as_decodes(self, step: Step) -> Step:
        """A short prefill's tokens pass as so many decodes, which share its earlier blocks."""
        if all(chunk.num_tokens == 1 for chunk in step):
            return step
        return [Chunk(c.sequence, at, at + 1, False) for c in step for at in range(c.start, c.end)]

    def pack(self, shape: Shape, step: Step) -> Tensor:
        tokens, sequences, _ = shape
        packed = np.zeros(4 * shape.stride + sequences * self.table_blocks, np.int32)
        token_ids, positions, slot_mapping, query_starts = packed[: 4 * shape.stride].reshape(4, -1)
        block_tables = packed[4 * shape.stride :].reshape(sequences, self.table_blocks)
        block_tables[:] = SPARE_BLOCK
        ids: list[int] = []
        places: list[int] = []
        blocks: list[int] = []  # numpy reads one long list far sooner than many short ones
        counts, held = [1] * sequences, [0] * sequences
        for index, chunk in enumerate(step):
            sequence, start, end = chunk[:3]
            blocks += sequence.blocks
            # A negative id stands for a token that only the device knows so far.
            ids += sequence.tokens[start:end] or [~self._last_rows[sequence]]
            places += range(start, end)
            counts[index], held[index] = end - start, len(sequence.blocks)
        block_tables[np.arange(self.table_blocks) < np.array(held)[:, None]] = blocks
        token_ids[: len(ids)], positions[: len(places)] = ids, places
        query_starts[1 : sequences + 1] = np.cumsum(counts)
        block, offset = np.divmod(positions[:tokens], KV_BLOCK_TOKENS)
        owners = np.repeat(np.arange(sequences), counts)
        slot_mapping[:tokens] = block_tables[owners, block] * KV_BLOCK_TOKENS + offset
        return torch.from_numpy(packed)

    def unpack(self, shape: Shape, packed: Tensor, step: Step) -> tuple[Tensor, Batch]:
        tokens, sequences, _ = shape
        ids, positions, slot_mapping, query_starts = packed[: 4 * shape.stride].view(4, -1)
        ids, padding = ids[:tokens], [1] * (sequences - len(step))
        batch = Batch(
            positions=positions[:tokens],
            slot_mapping=slot_mapping[:tokens],
            query_starts=query_starts[: sequences + 1],
            block_tables=packed[4 * shape.stride :].view(sequences, self.table_blocks),
            query_lengths=[chunk.num_tokens for chunk in step] + padding,
            context_lengths=[chunk.end for chunk in step] + padding,
        )
        unread = self._last_tokens.index_select(0, (~ids).clamp(min=0))
        return torch.where(ids < 0, unread, ids), batch
