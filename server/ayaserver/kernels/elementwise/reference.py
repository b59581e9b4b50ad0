"""The norms and SwiGLU in plain torch."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional


def add_norm(
    residual: Tensor,
    updates: Sequence[Tensor],
    update_scale: float,
    weight: Tensor,
    eps: float,
    centered: bool,
) -> tuple[Tensor, Tensor]:
    """Add up to two updates to the residual. Return its LayerNorm or RMSNorm, and the sum."""
    total = residual.float()
    for update in updates:
        total = total.add(update, alpha=update_scale)
    norm = functional.layer_norm if centered else functional.rms_norm
    normed = norm(total, weight.shape, weight.float(), eps=eps)
    return normed.to(residual.dtype), total.to(residual.dtype)


def swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, -1)
    return functional.silu(gate) * up
