"""How long a step takes: as `ayaserver verify` measured it, or estimated from a card's figures."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

from ayaserver.formats import DENSE, FP8
from ayaserver.models.architecture import Architecture
from ayaserver.planning.plan import Plan
from ayaserver.sizes import MATMUL_TOKENS
from ayaserver.units import ITEMSIZE

# What the estimates assume. They have not been measured on an AMD card.
BANDWIDTH_SHARE, MATRIX_SHARE = 0.7, 0.55
FP8_GAIN = 1.5  # of a matmul, on a card that multiplies in FP8
PARALLEL_SHARE = 0.8  # of each card's matrix rate, under tensor parallelism
DENSE_STEP_TOKENS, PACKED_STEP_TOKENS = 1024, 512  # beside streams, as an H200 chooses them


@dataclass(frozen=True)
class Rates:
    """What one device can do."""

    bandwidth: float  # bytes a second
    matrix_rate: float  # operations a second


@dataclass(frozen=True, kw_only=True)
class Speed:
    step_seconds: dict[int, float]  # by the step's tokens, without their attention
    cached_token_seconds: float  # for a decode to read one token of the KV cache
    attention_seconds: float  # for a prompt's token to attend to one earlier token
    tokens_beside_streams: int  # the most that a step takes while any sequence decodes

    @cached_property
    def _sizes(self) -> list[int]:
        return sorted(self.step_seconds)

    def seconds(self, tokens: int) -> float:
        """Between the known sizes by a line, and past the largest in proportion."""
        sizes, known = self._sizes, self.step_seconds
        if (index := bisect_left(sizes, tokens)) == len(sizes):
            return known[sizes[-1]] * tokens / sizes[-1]
        if not index:
            return known[sizes[0]]
        low, high = sizes[index - 1], sizes[index]
        return known[low] + (known[high] - known[low]) * (tokens - low) / (high - low)


def matrix_weights(model: Architecture) -> int:
    """Those of the layers. A prompt's token takes two operations for each."""
    return model.layers * sum(map(math.prod, model.linear_shapes().values()))


def read_bytes(plan: Plan, model: Architecture) -> int:
    """The weights that each step reads: all but an embedding table that is not also the head."""
    table = model.vocab_size * model.hidden_size * ITEMSIZE[plan.dtype]
    return plan.weights_bytes - (not model.tied_embeddings) * table


def estimate_speed(
    plan: Plan, model: Architecture, card: Rates, *, has_fp8: bool, width: int, short_steps: bool
) -> Speed:
    """`width` cards share each layer. With `short_steps`, the engine sizes steps beside streams."""
    bandwidth = card.bandwidth * BANDWIDTH_SHARE * width
    matrix_rate = card.matrix_rate * MATRIX_SHARE * (width * PARALLEL_SHARE if width > 1 else 1)
    weights, is_packed = matrix_weights(model), plan.quantization != DENSE.name
    in_fp8 = has_fp8 and plan.quantization == FP8.name
    reading = read_bytes(plan, model) / bandwidth
    if plan.tokens_per_second_in_turns:  # unpacking takes longer than reading
        reading = max(reading, 1 / plan.tokens_per_second_in_turns)
    # A long step writes packed weights out in 16 bits first, or reads them again for each slice.
    expanding = (plan.weights_bytes + 2 * weights) / bandwidth if is_packed and not in_fp8 else 0

    def seconds(tokens: int) -> float:
        multiplying = 2 * weights * tokens / matrix_rate / (FP8_GAIN if in_fp8 else 1)
        whole = math.hypot(reading, multiplying)
        if tokens <= MATMUL_TOKENS:
            return whole
        return min(whole + expanding, seconds(MATMUL_TOKENS) * tokens / MATMUL_TOKENS)

    short = PACKED_STEP_TOKENS if expanding else DENSE_STEP_TOKENS
    most = plan.max_num_batched_tokens
    # Attention reaches about half of a matmul's rate.
    attending = 2 * 4 * model.layers * model.heads * model.head_dim / matrix_rate
    return Speed(
        step_seconds={2**power: seconds(2**power) for power in range(14)},
        cached_token_seconds=sum(each.kv_bytes_per_token for each in plan.devices) / bandwidth,
        attention_seconds=attending,
        tokens_beside_streams=min(short, most) if short_steps else most,
    )
