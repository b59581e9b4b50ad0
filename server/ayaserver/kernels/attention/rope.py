"""RoPE, fused with the write to the KV cache. One program takes one token and one KV head."""

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention.cache import CodedCache, KvCache, cache_arguments
from ayaserver.kernels.attention.codes import store
from ayaserver.kernels.batch import Batch, HeadNorm


@triton.jit
def _normalize(
    x: tl.tensor, y: tl.tensor, eps: float, DIM: tl.constexpr, CENTERED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Each row is a head, half of it in `x` and half in `y`."""
    inside = tl.arange(0, x.shape[1])[None, :] < DIM // 2
    x, y = tl.where(inside, x, 0.0), tl.where(inside, y, 0.0)
    if CENTERED:
        mean = tl.sum(x + y, 1)[:, None] / DIM
        x, y = tl.where(inside, x - mean, 0.0), tl.where(inside, y - mean, 0.0)
    factor = tl.rsqrt(tl.sum(x * x + y * y, 1)[:, None] / DIM + eps)
    return x * factor, y * factor


@triton.jit
def _rotate(
    source: tl.tensor,
    target: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    gains: tl.tensor,
    first_head: tl.tensor,
    eps: float,
    HEADS: tl.constexpr,
    DIM: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    GAIN_STRIDE: tl.constexpr,
    CENTERED: tl.constexpr,
) -> None:
    """Copy `HEADS` neighbouring heads: normalized if there are `gains`, and rotated."""
    HALF: tl.constexpr = cos.shape[1]
    ROWS: tl.constexpr = triton.next_power_of_2(HEADS)
    heads = tl.arange(0, ROWS)[:, None]
    if INTERLEAVED:
        dims = tl.arange(0, 2 * HALF)[None, :]
        at, inside = heads * DIM + dims, (heads < HEADS) & (dims < DIM)
        x, y = tl.load(source + at, inside).to(tl.float32).reshape(ROWS, HALF, 2).split()
        if gains is not None:
            x, y = _normalize(x, y, eps, DIM, CENTERED)
            both = tl.load(gains + (first_head + heads) * GAIN_STRIDE + dims, inside)
            of_x, of_y = both.to(tl.float32).reshape(ROWS, HALF, 2).split()
            x, y = x * of_x, y * of_y
        tl.store(target + at, tl.interleave(x * cos - y * sin, y * cos + x * sin), inside)
    else:
        dims = tl.arange(0, HALF)[None, :]
        at, inside = heads * DIM + dims, (heads < HEADS) & (dims < DIM // 2)
        x = tl.load(source + at, inside).to(tl.float32)
        y = tl.load(source + at + DIM // 2, inside).to(tl.float32)
        if gains is not None:
            x, y = _normalize(x, y, eps, DIM, CENTERED)
            own = gains + (first_head + heads) * GAIN_STRIDE + dims
            x, y = x * tl.load(own, inside), y * tl.load(own + DIM // 2, inside)
        tl.store(target + at, x * cos - y * sin, inside)
        tl.store(target + at + DIM // 2, y * cos + x * sin, inside)


@triton.jit(do_not_specialize=["head_blocks"])
def _rope(
    qkv: tl.tensor,
    rotations: tl.tensor,
    positions: tl.tensor,
    slot_mapping: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,  # room for the rotated ones, on their way to an 8-bit cache
    cache: tl.tensor,
    scales: tl.tensor,
    query_gains: tl.tensor,
    key_gains: tl.tensor,
    eps: float,
    head_blocks: int,
    KV_HEADS: tl.constexpr,
    QUERIES_PER_KV: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    CODES: tl.constexpr,
    DIM: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    GAIN_STRIDE: tl.constexpr,
    CENTERED: tl.constexpr,
) -> None:
    PADDED_DIM: tl.constexpr = triton.next_power_of_2(DIM)
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    pairs, dims = tl.arange(0, PADDED_DIM // 2)[None, :], tl.arange(0, PADDED_DIM)
    angles = rotations + tl.load(positions + row) * DIM + pairs
    cos, sin = tl.load(angles, pairs < DIM // 2), tl.load(angles + DIM // 2, pairs < DIM // 2)
    slot = tl.load(slot_mapping + row)

    qkv += row * KV_HEADS * (QUERIES_PER_KV + 2) * DIM
    queries += (row * KV_HEADS + head) * QUERIES_PER_KV * DIM
    first = head * QUERIES_PER_KV
    _rotate(
        qkv + first * DIM, queries, cos, sin, gains=query_gains, first_head=first, eps=eps,
        HEADS=QUERIES_PER_KV, DIM=DIM, INTERLEAVED=INTERLEAVED, GAIN_STRIDE=GAIN_STRIDE,
        CENTERED=CENTERED,
    )  # fmt: skip
    key = qkv + (KV_HEADS * QUERIES_PER_KV + head) * DIM
    value = key + KV_HEADS * DIM
    key_slot = head * head_blocks * BLOCK_TOKENS + slot
    value_slot = (KV_HEADS + head) * head_blocks * BLOCK_TOKENS + slot
    rotated = cache + key_slot * DIM if CODES == "" else keys + (row * KV_HEADS + head) * DIM
    _rotate(
        key, rotated, cos, sin, gains=key_gains, first_head=head, HEADS=1,
        eps=eps, DIM=DIM, INTERLEAVED=INTERLEAVED, GAIN_STRIDE=GAIN_STRIDE, CENTERED=CENTERED,
    )  # fmt: skip
    if CODES == "":
        tl.store(cache + value_slot * DIM + dims, tl.load(value + dims, dims < DIM), dims < DIM)
    else:
        store(value, cache + value_slot * (DIM // 2), scales + value_slot, DIM, CODES)
        tl.debug_barrier()  # a word's two dimensions were rotated by other threads
        store(rotated, cache + key_slot * (DIM // 2), scales + key_slot, DIM, CODES)


def rope(
    qkv: Tensor,
    rotations: Tensor,
    interleaved: bool,
    cache: KvCache,
    batch: Batch,
    norm: HeadNorm | None,
) -> Tensor:
    _, kv_heads, _, _, dim = cache.shape
    heads = qkv.shape[1] // dim - 2 * kv_heads
    queries = qkv.new_empty(len(qkv), heads, dim)
    query_gains, key_gains, eps, centered = norm or (None, None, 0.0, False)
    _rope[(len(qkv), kv_heads)](
        qkv=qkv,
        rotations=rotations,
        positions=batch.positions,
        slot_mapping=batch.slot_mapping,
        queries=queries,
        keys=qkv.new_empty(len(qkv), kv_heads, dim) if isinstance(cache, CodedCache) else None,
        **cache_arguments(cache),
        query_gains=query_gains,
        key_gains=key_gains,
        eps=float(eps),
        QUERIES_PER_KV=heads // kv_heads,
        INTERLEAVED=interleaved,
        GAIN_STRIDE=dim if norm and norm.key_gains.ndim == 2 else 0,
        CENTERED=centered,
        num_warps=1,
    )
    return queries
