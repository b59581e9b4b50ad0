"""How a quantized matrix is held in memory. Several formats of checkpoint may share one way."""

import math
from dataclasses import dataclass, field

STRIP = 64  # columns are packed in strips this wide; the kernels are written for this number


@dataclass(frozen=True, kw_only=True)
class Packing:
    """A weight is the value of its code, less any zero point, times a float32 scale."""

    code: str  # its module in `kernels/matmul/unpack/`
    values: tuple[float, ...] = field(repr=False, compare=False)  # by code
    group: int | None = None  # columns that share a scale, a power of two; None for a whole row
    has_zeros: bool = False  # from 0 to 16, each in the place of its scale's lowest byte
    # Whether neighbouring columns lie in the two halves of a word, and not side by side.
    pairs_apart: bool = False
    # Whether long steps multiply the codes as they are, in FP8. They then lie row by row.
    is_float8: bool = False

    @property
    def name(self) -> str:
        group = f" in groups of {self.group}" if self.group else ""
        return self.code + group + " with zero points" * self.has_zeros

    @property
    def bits(self) -> int:
        return len(self.values).bit_length() - 1

    def words_shape(self, rows: int, columns: int) -> tuple[int, int, int]:
        return math.ceil(columns / STRIP), rows, STRIP * self.bits // 32

    def scales_shape(self, rows: int, columns: int) -> tuple[int, int]:
        padded = math.ceil(columns / STRIP) * STRIP
        return math.ceil(padded / (self.group or padded)), rows

    def memory_bytes(self, rows: int, columns: int) -> int:
        shapes = self.words_shape(rows, columns), self.scales_shape(rows, columns)
        return 4 * sum(map(math.prod, shapes))


def _e4m3(code: int) -> float:
    exponent, mantissa = code >> 3 & 15, code & 7
    size = (8 + mantissa) * 2.0 ** (exponent - 10) if exponent else mantissa * 2.0**-9
    return -size if code >> 7 else size


# Each of these may be given a `group`, with `dataclasses.replace`.
# With `pairs_apart`, one mask leaves a pair of codes where two 16-bit floats need them.
BYTES = Packing(code="int8", values=(*range(128), *range(-128, 0)), pairs_apart=True)
NIBBLES = Packing(code="int4", values=tuple(range(-8, 8)), pairs_apart=True)
NIBBLES_WITH_ZEROS = Packing(code="int4", values=tuple(range(16)), pairs_apart=True, has_zeros=True)
# The codes are those of float8_e4m3fn. A loader must refuse its two NaNs, 0x7F and 0xFF.
FLOAT8 = Packing(code="fp8", values=tuple(map(_e4m3, range(256))), is_float8=True)
