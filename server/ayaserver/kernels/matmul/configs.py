"""The split-K kernel's configs that are worth timing, by card and format."""

from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.packed import Matrix, PackedMatrix
from ayaserver.kernels.target import target
from ayaserver.sizes import MATMUL_TOKENS

# By code (None is dense) and tokens: outputs, strips, warps and stages.
# From 64 tokens on a dense matrix, none that was tried made a step faster than torch's matmul does.
# Only NF4, whose sums are scaled after each strip, may take one strip an iteration. The others
# would need `after_matmuls`, which only the wide config has.
_ROOMY: dict[str | None, dict[int, list[tuple[int, int, int, int]]]] = {
    None: {16: [(64, 2, 4, 4)], 32: [(64, 2, 4, 4)], 64: [], 128: []},
    "int8": {16: [(64, 2, 4, 3)], 32: [(64, 2, 4, 3)], 64: [(64, 2, 4, 3)], 128: [(128, 2, 8, 3)]},
    "fp8": {
        16: [(64, 4, 4, 3)],
        32: [(64, 2, 4, 3), (64, 4, 4, 3)],
        64: [(64, 2, 4, 3)],
        128: [(128, 2, 8, 3)],
    },
    "nf4": {
        16: [(64, 2, 4, 3), (128, 2, 4, 3)],
        32: [(64, 1, 4, 4)],
        64: [(64, 1, 4, 4)],
        128: [(64, 1, 4, 4)],
    },
    "int4": {
        16: [(64, 2, 4, 3), (128, 4, 4, 3)],
        32: [(64, 2, 4, 3), (128, 2, 4, 3)],
        64: [(64, 2, 4, 3), (128, 2, 4, 3)],
        128: [(128, 2, 8, 3)],
    },
}
# For steps of several tiles: each unpacked weight serves twice as many tokens.
_ROOMY_WIDE = 256, 128, 1, 8, 4
# For AMD's matrix cores, by tokens. A wavefront has weights of its own, so that they stay
# in its registers and are unpacked once. `python -m benchmarks.amd` shows what they cost.
# At 64 tokens, one strip in two stages makes Triton 3.6 leave out one of gfx942's wait states.
_CDNA = {
    16: [(64, 4, 4, 2), (64, 4, 4, 1), (32, 4, 2, 2)],
    32: [(64, 2, 4, 2), (128, 1, 4, 2)],
    64: [(128, 2, 4, 2), (64, 2, 2, 2)],
    128: [(128, 1, 2, 1)],
}
# These codes spill registers with the config above, as 4-bit integers do with this one.
_CDNA_BY_CODE = {("fp8", 128): [(256, 1, 4, 1)], ("nf4", 128): [(256, 1, 4, 1)]}
# For other cards with little shared memory, and for dense matrices, which pass through it.
_TIGHT = {
    16: [(64, 2, 4, 2), (64, 4, 4, 1), (32, 2, 2, 2)],
    32: [(64, 2, 4, 2), (128, 1, 4, 2)],
    64: [(64, 1, 4, 2), (128, 1, 8, 2)],
    128: [(64, 1, 8, 1)],
}


def configs(matrix: Matrix, tokens: int, portable: bool = False) -> list[MatmulConfig]:
    """The kernels worth compiling for the matrix's format and card."""
    packing, card = (
        matrix.packing if isinstance(matrix, PackedMatrix) else None,
        target(matrix.device),
    )
    if tokens > MATMUL_TOKENS:
        wide = [MatmulConfig(*_ROOMY_WIDE, portable=portable)] * card.is_roomy
        return [*wide, *configs(matrix, MATMUL_TOKENS, portable)] if packing else []
    if card.is_roomy:
        options = _ROOMY[packing.code if packing else None][tokens]
    elif card.is_cdna and packing:
        options = _CDNA_BY_CODE.get((packing.code, tokens), _CDNA[tokens])
    else:
        options = _TIGHT[tokens]
    return [MatmulConfig(tokens, *option, portable=portable) for option in options]
