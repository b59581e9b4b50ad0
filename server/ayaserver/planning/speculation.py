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
MOST_REQUESTS = 64  # a larger batch has no tokens to spare
CPU_AUTO_TOKENS = 16
BYTES_PER_CONTEXT = 64


@dataclass(frozen=True)
class Limits:
    nodes: int  # of one request's tree, with its root
    tokens: int  # of a step
    requests: int
    scored_tokens: int = SCORING_TOKENS  # of a step with log-probabilities, which take more memory


def limits_of(speculation: str, plan: Plan) -> Limits | None:
    """None if there is to be no speculation."""
    # Past the matmul kernel's tokens, quantized weights would be unpacked at every step.
    tokens = MATMUL_TOKENS * (2 if plan.quantization == DENSE.name else 1)
    if speculation == "auto" and "cpu" in plan.device_map.values():
        tokens = CPU_AUTO_TOKENS
    tokens = min(tokens, plan.max_num_batched_tokens)
    if speculation == "off" or tokens < 2 or plan.max_model_len < KV_BLOCK_TOKENS:
        return None
    nodes = AUTO_NODES if speculation == "auto" else int(speculation)
    return Limits(min(nodes, tokens), tokens, min(MOST_REQUESTS, plan.max_num_seqs, tokens // 2))


def state_bytes(max_num_seqs: int, max_model_len: int) -> int:
    texts = min(MOST_REQUESTS, max_num_seqs) * text_tokens(max_model_len) * 4
    return texts + RECYCLED_CONTEXTS * BYTES_PER_CONTEXT
