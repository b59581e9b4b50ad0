"""The kernels that a device uses: Triton's where they passed their check, else the references."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module

import torch
from torch import Tensor

from ayaserver.kernels.attention import reference as attention_reference
from ayaserver.kernels.attention import tree_reference
from ayaserver.kernels.elementwise import reference as elementwise_reference
from ayaserver.kernels.lora import reference as lora_reference
from ayaserver.kernels.matmul import reference as matmul_reference
from ayaserver.kernels.packed import Matrix, PackedMatrix, is_float8
from ayaserver.kernels.sampling import reference as sampling_reference
from ayaserver.kernels.speculation import reference as speculation_reference
from ayaserver.sizes import MATMUL_TOKENS

# Each kernel is a function of its name in this module, and in its folder's `cases.py`.
MODULES = {
    "add_norm": "elementwise.add_norm",
    "rope": "attention.rope",
    "attention": "attention.paged",
    "swiglu": "elementwise.swiglu",
    "dequantize": "matmul.dequantize",
    "process_logits": "sampling.process_logits",
    "sample": "sampling.sample",
    "tree_attention": "attention.tree",
    "recycle": "speculation.recycle",
    "accept": "speculation.accept",
    "move": "attention.move",
    "draft": "speculation.draft",
    "lora": "lora.shrink_expand",
}
NAMES = tuple(MODULES)
TREE_NAMES = ("tree_attention", "recycle", "accept", "move", "draft")

# The split-K kernel is built for these numbers of tokens.
TOKEN_BUCKETS = (16, 32, 64, MATMUL_TOKENS)
# In these it takes quantized weights tile by tile, where that is faster than expanding them first.
TILED_BUCKETS = (256, 384, 512, 768, 1024)
_BUCKETS = (*TOKEN_BUCKETS, *TILED_BUCKETS)
# Past this, unpacking FP8 takes longer than reading it, so a card that can multiplies in FP8.
FLOAT8_TOKENS = 32

Matmul = Callable[..., Tensor]  # of the input, the matrix, and whether it is gated


def matmul_key(tokens: int, matrix: Matrix, gated: bool) -> str:
    bucket = next((bucket for bucket in _BUCKETS if tokens <= bucket), "many")
    kind = matrix.packing.name if isinstance(matrix, PackedMatrix) else "dense"
    return f"{bucket} tokens, {kind} {matrix.shape[0]}x{matrix.shape[1]}{', gated' * gated}"


@dataclass(kw_only=True)
class Kernels:
    add_norm: Callable[..., tuple[Tensor, Tensor]] = elementwise_reference.add_norm
    swiglu: Callable[..., Tensor] = elementwise_reference.swiglu
    rope: Callable[..., Tensor] = attention_reference.rope
    attention: Callable[..., Tensor] = attention_reference.attention
    tree_attention: Callable[..., Tensor] = tree_reference.tree_attention
    move: Callable[..., None] = tree_reference.move
    process_logits: Callable[..., None] = sampling_reference.process_logits
    sample: Callable[..., Tensor] = sampling_reference.sample
    recycle: Callable[..., None] = speculation_reference.recycle
    accept: Callable[..., Tensor] = speculation_reference.accept
    draft: Callable[..., None] = speculation_reference.draft
    lora: Callable[..., Tensor] = lora_reference.lora
    dequantize: Callable[..., Tensor] = matmul_reference.dequantize
    # By `matmul_key`, wherever one of our kernels was timed faster than torch.
    matmuls: Mapping[str, Matmul] = field(default_factory=dict)
    multiplies_in_float8: bool = False  # whether any of `matmuls` does
    # If set, long inputs to an FP8 matrix are rounded to FP8 too. A card's own are in `matmuls`.
    float8_matmul: Callable[[Tensor, PackedMatrix], Tensor] | None = None

    @classmethod
    def triton(cls, names: Iterable[str] = NAMES) -> "Kernels":
        modules = {name: import_module(f"{__package__}.{MODULES[name]}") for name in names}
        return cls(**{name: getattr(module, name) for name, module in modules.items()})

    def has(self, name: str) -> bool:
        """Whether the kernel serves, and not its reference."""
        return getattr(self, name) is not getattr(Kernels, name)

    def linear(self, x: Tensor, matrix: Matrix, gated: bool = False) -> Tensor:
        """`x` times the transposed matrix. If `gated`, SwiGLU of the result's two halves."""
        if self.matmuls and (matmul := self.matmuls.get(matmul_key(len(x), matrix, gated))):
            return matmul(x, matrix, gated)
        if self.float8_matmul and len(x) > FLOAT8_TOKENS and is_float8(matrix):
            result = self.float8_matmul(x, matrix)
        else:
            result = matmul_reference.linear(x, self.dense(matrix, x.dtype))
        return self.swiglu(result) if gated else result

    def dense(self, matrix: Matrix, dtype: torch.dtype) -> Tensor:
        return self.dequantize(matrix, dtype) if isinstance(matrix, PackedMatrix) else matrix
