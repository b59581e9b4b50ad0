"""A context divided among programs: their parts of the result, and the kernel that merges them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention import prefixes
from ayaserver.kernels.batch import Batch

MAX_PIECES = 32  # into which a sequence's own context is divided
MANY_ROWS = 256  # a warp for each of these keeps a card busy


@triton.jit(do_not_specialize=["pieces", "row_parts"])
def _merge(
    parts: tl.tensor,
    log_sums: tl.tensor,
    shared_parts: tl.tensor,
    out: tl.tensor,
    pieces: int,
    row_parts: int,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    MOST: tl.constexpr,
) -> None:
    row, numbers, dims = (
        tl.program_id(0),
        tl.arange(0, MOST),
        tl.arange(0, triton.next_power_of_2(DIM)),
    )
    if shared_parts is not None:
        pieces += tl.load(shared_parts + row // HEADS)
    at, used = row * row_parts + numbers, numbers < pieces
    sums = tl.load(log_sums + at, used, -float("inf"))
    mixed = tl.load(parts + at[:, None] * DIM + dims, used[:, None] & (dims < DIM), 0.0)
    weights = tl.exp2(sums - tl.max(sums))
    tl.store(
        out + row * DIM + dims, tl.sum(mixed * weights[:, None], 0) / tl.sum(weights), dims < DIM
    )


class Parts:
    """For each row, the pieces of its own context, and then those of any shared prefix."""

    def __init__(self, queries: Tensor, batch: Batch, tokens: int, pieces: int) -> None:
        """For the first `tokens` of the batch, in at most so many pieces."""
        _, self._heads, dim = queries.shape
        self.skipped = self._shared_parts = self.tasks = None
        shared = 0
        if batch.shared_prefixes is not None:
            unpacked = prefixes.unpack_prefixes(batch.shared_prefixes, tokens)
            self.skipped, self._shared_parts, self.tasks = unpacked
            shared = prefixes.most_parts(tokens)
        self.pieces = min(pieces, MAX_PIECES - shared)
        shape = tokens * self._heads, self.pieces + shared
        self._values = queries.new_empty(*shape, dim, dtype=torch.float32)
        self._log_sums = queries.new_empty(shape, dtype=torch.float32)

    def arguments(self) -> dict[str, object]:
        """For a kernel that gives parts."""
        return {"out": self._values, "log_sums": self._log_sums, "row_parts": self._values.shape[1]}

    def merge(self, out: Tensor) -> None:
        rows, row_parts, dim = self._values.shape
        is_small = row_parts <= 8 and self.tasks is None
        _merge[(rows,)](
            parts=self._values,
            log_sums=self._log_sums,
            shared_parts=self._shared_parts,
            out=out,
            pieces=self.pieces,
            row_parts=row_parts,
            HEADS=self._heads,
            DIM=dim,
            MOST=8 if is_small else MAX_PIECES,
            num_warps=1 if is_small or rows >= MANY_ROWS else 4,
        )
