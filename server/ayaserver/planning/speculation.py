"""How far speculation may go under a plan, and the memory that it keeps."""

from dataclasses import dataclass

from ayaserver.formats import DENSE
from ayaserver.planning.plan import Plan
from ayaserver.sizes import (
    KV_BLOCK_TOKENS,
    MATMUL_TOKENS,
    RECYCLED_CONTEXTS,
    SCORING_TOKENS,
    text_tokens,
)

AUTO_NODES = 16
MOST_REQUESTS = 64  # a larger batch has no rows to spare
CPU_AUTO_ROWS = 16
BYTES_PER_CONTEXT = 64


@dataclass(frozen=True)
class Limits:
    nodes: int  # of one request's tree, with its root
    rows: int  # of a step
    requests: int
    scored_rows: int = SCORING_TOKENS  # of a step with log-probabilities, which take more memory


def limits_of(speculation: str, plan: Plan) -> Limits | None:
    """None if there is to be no speculation."""
    # Past the product kernel's rows, quantized weights would be unpacked at every step.
    rows = MATMUL_TOKENS * (2 if plan.quantization == DENSE.name else 1)
    if speculation == "auto" and "cpu" in plan.device_map.values():
        rows = CPU_AUTO_ROWS
    rows = min(rows, plan.max_num_batched_tokens)
    if speculation == "off" or rows < 2 or plan.max_model_len < KV_BLOCK_TOKENS:
        return None
    nodes = AUTO_NODES if speculation == "auto" else int(speculation)
    return Limits(min(nodes, rows), rows, min(MOST_REQUESTS, plan.max_num_seqs, rows // 2))


def state_bytes(max_num_seqs: int, max_model_len: int) -> int:
    texts = min(MOST_REQUESTS, max_num_seqs) * text_tokens(max_model_len) * 4
    return texts + RECYCLED_CONTEXTS * BYTES_PER_CONTEXT
