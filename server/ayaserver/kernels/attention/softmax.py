"""What the attention kernels share: a running softmax over blocks, from a cache of any type.

A row is one query head of one token. With an 8-bit cache, each half of a head has matmuls of its
own. They are in float16 even for bfloat16, since codes become that in far fewer instructions, and
scales are applied to the scores and the weights, of which there are fewer than codes.
"""

# mypy: disable-error-code="assignment"
# Triton compiles one branch of each choice, so their tuples may differ in length.

import math

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention.cache import KvCache, cache_arguments
from ayaserver.kernels.attention.codes import split, worth
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.target import target

NO_WINDOW = 2**30
# Softmax weights go up to 2**LIFT, not to 1: an MI200 drops float16 values under 2**-14, and a long
# context's many small weights add up.
LIFT = tl.constexpr(15)


def paged_arguments(
    queries: Tensor, cache: KvCache, batch: Batch, scale: float, window: int | None
) -> dict[str, object]:
    """What every attention kernel takes."""
    return {
        **cache_arguments(cache),
        "queries": queries,
        "positions": batch.positions,
        "block_tables": batch.block_tables,
        "table_width": batch.block_tables.shape[1],
        "window": window or NO_WINDOW,
        "scale": scale / math.log(2),
        "QUERIES_PER_KV": queries.shape[1] // cache.shape[1],
        "VENDOR": target(queries.device).vendor,
    }


@triton.jit
def head_of(
    cache: tl.tensor,
    scales: tl.tensor,
    head: tl.tensor,
    blocks: int,
    KV_HEADS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    DIM: tl.constexpr,
) -> tl.tuple:
    """Where a head's keys and values start, and then the scales of each, if they have any."""
    keys = head.to(tl.int64) * blocks * BLOCK_TOKENS
    values = (KV_HEADS + head).to(tl.int64) * blocks * BLOCK_TOKENS
    if scales is None:
        starts = cache + keys * DIM, cache + values * DIM
    else:
        words = cache + keys * (DIM // 2), cache + values * (DIM // 2)
        starts = words[0], words[1], scales + keys, scales + values
    return starts


@triton.jit
def _dims(DIM: tl.constexpr, CODES: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The dimensions of one matmul, and which of them are not padding."""
    WIDTH: tl.constexpr = DIM if CODES == "" else DIM // 2
    dims = tl.arange(0, max(triton.next_power_of_2(WIDTH), 16))[None, :]
    return dims, dims < WIDTH


@triton.jit
def begin(
    queries: tl.tensor,
    rows: tl.tensor,
    used: tl.tensor,
    scale: float,
    DIM: tl.constexpr,
    CODES: tl.constexpr,
) -> tuple[tl.tuple, tl.tuple]:
    """The rows' query, and their state before any block.

    A query is each row's scale, and then its head or halves. A state is each row's largest score,
    the sum of its weights, and its mixed values: whole, or as halves with their common scale.
    """
    dims, inside = _dims(DIM, CODES)
    first = tl.load(queries + rows[:, None] * DIM + dims, used[:, None] & inside, 0.0)
    best, total = tl.full(rows.shape, -1e30, tl.float32), tl.zeros(rows.shape, tl.float32)
    mixed, scales = tl.zeros(first.shape, tl.float32), total + scale
    if CODES == "":
        query, state = (scales, first), (best, total, mixed)
    else:
        second = tl.load(
            queries + rows[:, None] * DIM + DIM // 2 + dims, used[:, None] & inside, 0.0
        )
        if first.dtype != tl.float32:  # a power of two brings each row into float16's range
            sizes = tl.maximum(tl.abs(first.to(tl.float32)), tl.abs(second.to(tl.float32)))
            exponent = tl.minimum(
                tl.maximum(tl.max(sizes, 1).to(tl.int32, bitcast=True) >> 23, 64), 254
            )
            factors = ((268 - exponent) << 23).to(tl.float32, bitcast=True)
            first = (first.to(tl.float32) * factors[:, None]).to(tl.float16)
            second = (second.to(tl.float32) * factors[:, None]).to(tl.float16)
            scales *= ((exponent - 14) << 23).to(tl.float32, bitcast=True)
        query = scales * worth(CODES), first, second
        state = best, total, mixed, mixed, tl.full((), 1e-35, tl.float32)
    return query, state


@triton.jit
def read(
    query: tl.tuple,
    head: tl.tuple,
    first_slot: tl.tensor,
    slots: tl.tensor,
    written: tl.tensor,
    DIM: tl.constexpr,
    CODES: tl.constexpr,
    VENDOR: tl.constexpr,
) -> tuple[tl.tensor, tl.tuple]:
    """The scores of some slots, and their values: whole, or as halves and scales.

    What is not `written` was left by its last user, and may be NaN.
    """
    dims, inside = _dims(DIM, CODES)
    if CODES == "":
        at, places = first_slot * DIM, slots[:, None] * DIM + dims
        key = tl.load(head[0] + at + places, written[:, None] & inside, 0.0)
        values = (tl.load(head[1] + at + places, written[:, None] & inside, 0.0),)
        scores = tl.dot(query[1], key.T, input_precision="ieee")
    else:
        at, places = first_slot * (DIM // 2), slots[:, None] * (DIM // 2) + dims
        # Transposed later, keys would pass through shared memory twice on AMD.
        key = tl.load(head[0] + at + (slots[None, :] * (DIM // 2) + dims.T), inside.T)
        value = tl.load(head[1] + at + places, inside)
        key_scales = tl.load(head[2] + first_slot + slots, written, 0).to(tl.float32, bitcast=True)
        value_scales = tl.load(head[3] + first_slot + slots, written, 0).to(
            tl.float32, bitcast=True
        )
        first, second = split(key, query[1].dtype, CODES, VENDOR)
        scores = tl.dot(query[1], first, input_precision="ieee")
        scores = tl.dot(query[2], second, scores, input_precision="ieee") * key_scales[None, :]
        first, second = split(value, query[1].dtype, CODES, VENDOR)
        values = first, second, value_scales
    return scores, values


@triton.jit
def without_overflows(values: tl.tuple) -> tl.tuple:
    last = values[len(values) - 1]
    finite = tl.where(tl.abs(last) < float("inf"), last, 0.0).to(last.dtype)
    return (finite,) if len(values) == 1 else (values[0], values[1], finite)


@triton.jit
def mix(
    state: tl.tuple,
    query: tl.tuple,
    scores: tl.tensor,
    values: tl.tuple,
) -> tl.tuple:
    best = tl.maximum(state[0], tl.max(scores, 1) * query[0])
    weights = tl.exp2(scores * query[0][:, None] - (best - LIFT)[:, None])
    decay = tl.exp2(state[0] - best)
    total = state[1] * decay + tl.sum(weights, 1)
    if len(values) == 1:
        mixed = state[2] * decay[:, None]
        new = (
            best,
            total,
            tl.dot(weights.to(values[0].dtype), values[0], mixed, input_precision="ieee"),
        )
    else:
        # Measured in the largest scale so far, weights times scales stay in float16's range.
        unit = tl.maximum(
            state[4], tl.max(values[2].to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)
        )
        scaled = (weights * (values[2] * (1 / unit))[None, :]).to(values[0].dtype)
        kept = (decay * (state[4] * (1 / unit)))[:, None]
        first = tl.dot(scaled, values[0], state[2] * kept, input_precision="ieee")
        second = tl.dot(scaled, values[1], state[3] * kept, input_precision="ieee")
        new = best, total, first, second, unit
    return new


@triton.jit
def finish(
    state: tl.tuple,
    out: tl.tensor,
    log_sums: tl.tensor,
    rows: tl.tensor,
    used: tl.tensor,
    DIM: tl.constexpr,
    CODES: tl.constexpr,
) -> None:
    """With `log_sums`, the result is one part of several, which `merge` weighs by those."""
    dims, inside = _dims(DIM, CODES)
    total = tl.maximum(state[1], 1e-30)  # a part may have had no blocks
    if log_sums is not None:
        tl.store(log_sums + rows, state[0] + tl.log2(total), used)
    places, inside = out + rows[:, None] * DIM + dims, used[:, None] & inside
    if CODES == "":
        tl.store(places, state[2] / total[:, None], inside)
    else:
        unit = state[4] * worth(CODES)
        tl.store(places, state[2] / total[:, None] * unit, inside)
        tl.store(places + DIM // 2, state[3] / total[:, None] * unit, inside)
