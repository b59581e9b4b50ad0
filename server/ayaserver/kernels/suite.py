"""The kernels that a device uses: Triton's where they passed their check, else the references."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module

import torch
from torch import Tensor

from ayaserver.kernels import lora_reference, reference, tree_reference
from ayaserver.kernels.packed import Matrix, PackedMatrix, is_float8
from ayaserver.sizes import MATMUL_TOKENS

# Each is a function in the module of the same name, and in a module of references.
TREE_NAMES = ("tree_attention", "recycle", "accept", "move", "draft")
NAMES = (
    "add_norm",
    "rope",
    "attention",
    "swiglu",
    "dequantize",
    "adjust",
    "sample",
    *TREE_NAMES,
    "lora",
)

# The product kernel is built for these row counts. Longer inputs go to torch's product.
ROW_BUCKETS = (16, 32, 64, MATMUL_TOKENS)
# Past this, unpacking FP8 takes longer than reading it, so a card that can multiplies in FP8.
FLOAT8_ROWS = 32

Product = Callable[..., Tensor]  # of the input, the matrix, and whether it is gated


def product_key(rows: int, matrix: Matrix, gated: bool) -> str:
    bucket = next((bucket for bucket in ROW_BUCKETS if rows <= bucket), "many")
    kind = matrix.packing.name if isinstance(matrix, PackedMatrix) else "dense"
    return f"{bucket} rows, {kind} {matrix.shape[0]}x{matrix.shape[1]}{', gated' * gated}"


@dataclass
class Kernels:
    add_norm: Callable[..., tuple[Tensor, Tensor]] = reference.add_norm
    rope: Callable[..., Tensor] = reference.rope
    attention: Callable[..., Tensor] = reference.attention
    swiglu: Callable[..., Tensor] = reference.swiglu
    dequantize: Callable[..., Tensor] = reference.dequantize
    sample: Callable[..., Tensor] = reference.sample
    # By `product_key`, wherever the product kernel was timed faster than torch.
    products: Mapping[str, Product] = field(default_factory=dict)
    # If set, long inputs to an FP8 matrix are rounded to FP8 too. A card's own are in `products`.
    float8_product: Callable[[Tensor, PackedMatrix], Tensor] | None = None
    adjust: Callable[..., None] = reference.adjust
    tree_attention: Callable[..., Tensor] = tree_reference.tree_attention
    recycle: Callable[..., None] = tree_reference.recycle
    accept: Callable[..., Tensor] = tree_reference.accept
    move: Callable[..., None] = tree_reference.move
    draft: Callable[..., None] = tree_reference.draft
    lora: Callable[..., Tensor] = lora_reference.lora
    multiplies_in_float8: bool = False  # whether any of `products` does

    @classmethod
    def triton(cls, names: Iterable[str] = NAMES) -> "Kernels":
        return cls(
            **{name: getattr(import_module(f"{__package__}.{name}"), name) for name in names}
        )

    def linear(self, x: Tensor, matrix: Matrix, gated: bool = False) -> Tensor:
        """`x` times the transposed matrix. If `gated`, SwiGLU of the result's two halves."""
        if self.products and (product := self.products.get(product_key(len(x), matrix, gated))):
            return product(x, matrix, gated)
        if self.float8_product and len(x) > FLOAT8_ROWS and is_float8(matrix):
            result = self.float8_product(x, matrix)
        else:
            result = reference.linear(x, self.dense(matrix, x.dtype))
        return self.swiglu(result) if gated else result

    def dense(self, matrix: Matrix, dtype: torch.dtype) -> Tensor:
        return self.dequantize(matrix, dtype) if isinstance(matrix, PackedMatrix) else matrix
