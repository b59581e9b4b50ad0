"""Quantized weights as they lie in memory.

They hold bitsandbytes' values, reordered for the product kernel. Columns are cut into strips of
64, stored strip by strip, so that a tile is contiguous. A row of a strip is four runs of 32-bit
words. Run `r` holds columns `8 * n + 2 * r` and their right-hand neighbours, which are exactly
those that a matrix instruction takes from one lane, so unpacked weights never change lanes.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

BITS = {"int8": 8, "nf4": 4}
STRIP = 64  # the size of an NF4 block; the kernels are written for this number
NF4_VALUES = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
    -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
    0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
)  # fmt: skip


@dataclass(frozen=True)
class QuantizedMatrix:
    bits: int  # 8 is row-wise int8, 4 is NF4
    shape: tuple[int, int]
    words: Tensor  # [strips, rows, 2 * bits]
    scales: Tensor  # int8: [rows]; NF4: [strips, rows, groups in a strip]

    @classmethod
    def empty(cls, bits: int, rows: int, columns: int, device: torch.device) -> "QuantizedMatrix":
        strips = math.ceil(columns / STRIP)
        words = torch.empty(strips, rows, 2 * bits, dtype=torch.int32, device=device)
        scales = (rows,) if bits == 8 else (strips, rows, STRIP // scale_group(columns))
        return cls(bits, (rows, columns), words, torch.empty(scales, device=device))

    @property
    def device(self) -> torch.device:
        return self.words.device

    def write(self, first_row: int, codes: Tensor, scales: Tensor) -> None:
        """Store whole rows of `codes`, one a weight, with their scales.

        A weight is its int8 code times its row's scale, or its NF4 value times the scale of its
        `scale_group` columns.
        """
        count, strips = len(codes), len(self.words)
        rows = slice(first_row, first_row + count)
        codes = pad(codes, (0, strips * STRIP - self.shape[1])).view(torch.uint8)
        # Axes: row, strip, word of a run, pair of a word, run, member of a pair.
        codes = codes.view(count, strips, self.bits // 2, 16 // self.bits, 4, 2)
        if self.bits == 8:
            # A pair is bytes 0 and 2, or 1 and 3: one mask leaves it in a word's two halves.
            packed = codes.permute(1, 0, 4, 2, 5, 3)
            self.scales[rows] = scales
        else:
            packed = (codes[..., 0] | codes[..., 1] << 4).permute(1, 0, 4, 2, 3)
            scales = pad(scales, (0, strips * self.scales.shape[2] - scales.shape[1]))
            self.scales[:, rows] = scales.view(count, strips, -1).transpose(0, 1)
        self.words[:, rows] = packed.reshape(strips, count, -1).view(torch.int32)


Matrix = Tensor | QuantizedMatrix


def empty_matrix(
    quantization: str, rows: int, columns: int, dtype: torch.dtype, device: torch.device
) -> Matrix:
    if quantization == "none":
        return torch.empty(rows, columns, dtype=dtype, device=device)
    return QuantizedMatrix.empty(BITS[quantization], rows, columns, device)


def scale_group(columns: int) -> int:
    """How many columns share an NF4 scale. bitsandbytes' blocks run on across the ends of rows."""
    return math.gcd(columns, STRIP)
