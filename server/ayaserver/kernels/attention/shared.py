"""Attention to shared prefixes: the tokens that share one are the rows of one matmul with it.

They all come after it, so only a sliding window hides any of it. `prefixes.py` has the tasks.
"""

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.attention import prefixes
from ayaserver.kernels.attention.cache import KvCache
from ayaserver.kernels.attention.configs import config_for
from ayaserver.kernels.attention.parts import Parts
from ayaserver.kernels.attention.softmax import begin, finish, head_of, mix, read
from ayaserver.kernels.target import cdiv, next_power_of_2

TASK_TOKENS, TASK_WORDS = tl.constexpr(prefixes.TASK_TOKENS), tl.constexpr(prefixes.TASK_WORDS)


@triton.jit(do_not_specialize=["table_width", "head_blocks", "window", "row_parts", "first_part"])
def _attend_shared(
    queries: tl.tensor,
    cache: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    positions: tl.tensor,
    block_tables: tl.tensor,
    tasks: tl.tensor,
    table_width: int,
    head_blocks: int,
    window: int,
    row_parts: int,
    first_part: int,
    scale: float,
    KV_HEADS: tl.constexpr,
    QUERIES_PER_KV: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    CODES: tl.constexpr,
    VENDOR: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    kv_head, first_row = tl.program_id(0), tl.program_id(1) * ROWS
    task = tasks + tl.program_id(2) * TASK_WORDS
    if tl.load(task + first_row // QUERIES_PER_KV) < 0:
        return
    local, offsets = first_row + tl.arange(0, ROWS), tl.arange(0, BLOCK_TOKENS)
    tokens = tl.load(task + local // QUERIES_PER_KV, local < TASK_TOKENS * QUERIES_PER_KV, -1)
    used, table = tokens >= 0, block_tables + tl.load(task + TASK_TOKENS) * table_width
    first_seen = tl.maximum(tl.load(positions + tokens, used, 0) - window + 1, 0)
    earliest, latest = tl.min(tl.where(used, first_seen, 2**30)), tl.max(first_seen)
    first_block = tl.maximum(tl.load(task + TASK_TOKENS + 1), earliest // BLOCK_TOKENS)

    rows = (tokens * KV_HEADS + kv_head) * QUERIES_PER_KV + local % QUERIES_PER_KV
    query, state = begin(queries, rows, used, scale, DIM, CODES)
    head = head_of(cache, scales, kv_head, head_blocks, KV_HEADS, BLOCK_TOKENS, DIM)
    for block in tl.range(first_block, tl.load(task + TASK_TOKENS + 2), num_stages=STAGES):
        slot, start = tl.load(table + block).to(tl.int64) * BLOCK_TOKENS, block * BLOCK_TOKENS
        scores, values = read(query, head, slot, offsets, offsets >= 0, DIM, CODES, VENDOR)
        if start < latest:
            is_seen = start + offsets[None, :] >= first_seen[:, None]
            scores = tl.where(is_seen, scores, -float("inf"))
        state = mix(state, query, scores, values)
    part = first_part + tl.load(task + TASK_TOKENS + 3)
    finish(state, out, log_sums, rows * row_parts + part, used, DIM, CODES)


def attend_to_prefixes(
    queries: Tensor, cache: KvCache, arguments: dict[str, object], parts: Parts
) -> None:
    """Add to `parts` those of the step's shared prefixes, if it has any."""
    if parts.tasks is None:
        return
    kv_heads, config = cache.shape[1], config_for(queries, cache, decodes=False)
    rows = prefixes.TASK_TOKENS * queries.shape[1] // kv_heads
    config["ROWS"] = min(config["ROWS"], max(next_power_of_2(rows), 64))
    _attend_shared[(kv_heads, cdiv(rows, config["ROWS"]), len(parts.tasks))](
        **arguments, **parts.arguments(), tasks=parts.tasks, first_part=parts.pieces, **config
    )
