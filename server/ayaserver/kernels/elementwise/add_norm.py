"""LayerNorm or RMSNorm, fused with the residual add. One program takes one row."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.target import next_power_of_2


@triton.jit(do_not_specialize=["updates"])
def _add_norm(
    residual: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    weight: tl.tensor,
    normed: tl.tensor,
    summed: tl.tensor,
    updates: int,
    update_scale: float,
    eps: float,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    CENTERED: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + columns
    gain = tl.load(weight + columns, inside).to(tl.float32)
    update = tl.load(first + at, columns < WIDTH * tl.minimum(updates, 1), 0.0).to(tl.float32)
    update += tl.load(second + at, columns < WIDTH * (updates - 1), 0.0).to(tl.float32)
    x = tl.load(residual + at, inside, 0.0).to(tl.float32) + update * update_scale
    tl.store(summed + at, x, inside)
    if CENTERED:
        x = tl.where(inside, x - tl.sum(x) / WIDTH, 0.0)
    tl.store(normed + at, x * tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * gain, inside)


def add_norm(
    residual: Tensor,
    updates: Sequence[Tensor],
    update_scale: float,
    weight: Tensor,
    eps: float,
    centered: bool,
) -> tuple[Tensor, Tensor]:
    rows, width = residual.shape
    normed, summed = torch.empty_like(residual), torch.empty_like(residual)
    first, second, *_ = *updates, residual, residual  # an absent update is never read
    block = next_power_of_2(width)
    _add_norm[(rows,)](
        residual=residual,
        first=first,
        second=second,
        weight=weight,
        normed=normed,
        summed=summed,
        updates=len(updates),
        update_scale=float(update_scale),
        eps=float(eps),
        WIDTH=width,
        BLOCK=block,
        CENTERED=centered,
        num_warps=min(max(block // 512, 1), 16),
    )
    return normed, summed
