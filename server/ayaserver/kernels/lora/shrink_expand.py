"""LoRA in two launches for a joined matrix, whatever adapters the tokens have.

`_shrink` multiplies a segment's tokens by its adapter's A. That is little work, so its columns are
split among programs. `_expand` adds their parts, multiplies by B, and adds the result to the base
matmul. For gate and up it also does SwiGLU. `lora_reference.py` describes the segments.
"""

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.lora.reference import SEGMENT_TOKENS, SEGMENT_WORDS, Base, LowRank
from ayaserver.kernels.streams import launch_both
from ayaserver.kernels.target import cdiv, next_power_of_2, target
from ayaserver.models.adapters import RANK_STEP
from ayaserver.sizes import MATMUL_TOKENS

ROWS, WORDS, STEP = (
    tl.constexpr(SEGMENT_TOKENS),
    tl.constexpr(SEGMENT_WORDS),
    tl.constexpr(RANK_STEP),
)
SHORT_SPLITS, LONG_SPLITS = 8, 4  # at the least rank; a larger one brings programs of its own
OUTPUTS = 256  # for one program of `_expand`
STAGES = 4  # of `_shrink`, where there is room


@triton.jit
def _dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    kind: tl.constexpr = tl.float32 if WIDE else right.dtype
    return tl.dot(left.to(kind), right.to(kind), total, input_precision="ieee")


@triton.jit
def _shrink(
    x: tl.tensor,
    shrinks: tl.tensor,
    parts: tl.tensor,
    segments: tl.tensor,
    width: int,
    BLOCK: tl.constexpr,
    SPLITS: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """`parts` is [tokens, pieces, SPLITS, STEP], where a piece is STEP rows of one matrix's A."""
    piece, split, pieces = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    segment = segments + tl.program_id(2) * WORDS
    tokens, adapter = tl.load(segment + tl.arange(0, ROWS))[:, None], tl.load(segment + ROWS)
    if adapter < 0:
        return
    ranks, steps = tl.arange(0, STEP), tl.cdiv(width, BLOCK)
    x += tokens.to(tl.int64) * width
    shrinks += ((adapter * pieces + piece) * STEP + ranks[:, None]).to(tl.int64) * width
    total = tl.zeros((ROWS, STEP), tl.float32)
    for step in range(split * steps // SPLITS, (split + 1) * steps // SPLITS):
        columns = step * BLOCK + tl.arange(0, BLOCK)
        vectors = tl.load(x + columns, (tokens >= 0) & (columns < width), 0.0)
        total = _dot(
            vectors, tl.load(shrinks + columns, columns[None, :] < width, 0.0).T, total, WIDE
        )
    tl.store(
        parts + ((tokens * pieces + piece) * SPLITS + split) * STEP + ranks, total, tokens >= 0
    )


@triton.jit(do_not_specialize=["matrices"])
def _expand(
    parts: tl.tensor,
    expands: tl.tensor,
    base: tl.tensor,
    out: tl.tensor,
    segments: tl.tensor,
    matrices: int,
    first_height: int,
    other_height: int,
    height: int,
    PIECES: tl.constexpr,  # of one matrix
    OUTPUTS: tl.constexpr,
    SPLITS: tl.constexpr,
    GATED: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    tile, segment = tl.program_id(0), segments + tl.program_id(1) * WORDS
    tokens, adapter = tl.load(segment + tl.arange(0, ROWS))[:, None], tl.load(segment + ROWS)
    if (tl.load(segment) if GATED else adapter) < 0:  # the base model's tokens need only SwiGLU
        return
    # A tile stays within one matrix. If `GATED`, that is the gate, and it takes up's tile too.
    beyond, other_tiles = tile - tl.cdiv(first_height, OUTPUTS), tl.cdiv(other_height, OUTPUTS)
    matrix = tl.where(beyond < 0, 0, 1 + beyond // other_tiles)
    start = tl.where(beyond < 0, 0, first_height) + tl.maximum(matrix - 1, 0) * other_height
    local = tl.where(beyond < 0, tile, beyond % other_tiles) * OUTPUTS + tl.arange(0, OUTPUTS)
    inside = local[None, :] < tl.where(beyond < 0, first_height, other_height)
    used, adapted = (tokens >= 0) & inside, (tokens[:, :, None] >= 0) & (adapter >= 0)

    parts += (tokens[:, :, None] * matrices + matrix) * (PIECES * SPLITS * STEP)
    parts += tl.arange(0, SPLITS)[:, None] * STEP + tl.arange(0, STEP)
    ranks = adapter * PIECES * STEP + tl.arange(0, STEP)[:, None]
    expands += ranks.to(tl.int64) * height + start + local
    base += tokens.to(tl.int64) * height + start + local
    # The time goes in waiting for loads, so all of them start before any is used.
    matmul = tl.load(base, used, 0.0)
    if GATED:
        up_matmul = tl.load(base + first_height, used, 0.0)
    total, up = tl.zeros((ROWS, OUTPUTS), tl.float32), tl.zeros((ROWS, OUTPUTS), tl.float32)
    for piece in range(PIECES):
        own, at = parts + piece * SPLITS * STEP, expands + piece * STEP * height
        shrunk, block = tl.load(own, adapted, 0.0), tl.load(at, inside & (adapter >= 0), 0.0)
        if GATED:
            up_shrunk = tl.load(own + PIECES * SPLITS * STEP, adapted, 0.0)
            up_block = tl.load(at + first_height, inside & (adapter >= 0), 0.0)
            up = _dot(tl.sum(up_shrunk, 1), up_block, up, WIDE)
        total = _dot(tl.sum(shrunk, 1), block, total, WIDE)
    total += matmul
    if GATED:
        up += up_matmul
        tl.store(
            out + tokens.to(tl.int64) * first_height + local, total * tl.sigmoid(total) * up, used
        )
    else:
        tl.store(base, total, used)


def lora(
    x: Tensor, base: Base, updates: LowRank, segments: Tensor, gated: bool, may_fork: bool = False
) -> Tensor:
    """With `may_fork`, the shrinking runs beside the base matmul, on another stream."""
    (_, matrices, rank, width), heights = updates.shrinks.shape, updates.heights
    card, pieces = target(x.device), rank // RANK_STEP
    most = min(SHORT_SPLITS if len(x) <= MATMUL_TOKENS else LONG_SPLITS, card.processors // 4)
    splits = next_power_of_2(max(most // pieces, 1))
    # An adapter's values are often so small that an MI200 would read them as zero in float16.
    wide = x.dtype == torch.float32 or (card.drops_denormals and x.dtype == torch.float16)
    parts = x.new_empty(len(x), matrices * pieces, splits, RANK_STEP, dtype=torch.float32)
    shrink = partial(
        _shrink[(matrices * pieces, splits, len(segments))],
        x=x,
        shrinks=updates.shrinks,
        parts=parts,
        segments=segments,
        width=width,
        BLOCK=128 if wide else 256,
        SPLITS=splits,
        WIDE=wide,
        num_stages=STAGES if card.is_roomy else 2,
    )
    out = launch_both(shrink, partial(base, x), may_fork)
    result = out.new_empty(len(x), heights[0]) if gated else out
    tiles = sum(cdiv(height, OUTPUTS) for height in (heights[:1] if gated else heights))
    _expand[(tiles, len(segments))](
        parts=parts,
        expands=updates.expands,
        base=out,
        out=result,
        segments=segments,
        matrices=matrices,
        first_height=heights[0],
        other_height=heights[-1],
        height=out.shape[1],
        PIECES=pieces,
        OUTPUTS=OUTPUTS,
        SPLITS=splits,
        GATED=gated,
        WIDE=wide,
        num_stages=1,
    )
    return result
