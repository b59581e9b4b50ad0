"""Quantized weights of any format, as they lie in memory.

They hold the checkpoint's codes, reordered for the card's lanes. Columns are cut into strips of 64,
stored strip by strip so that a tile is contiguous, or else row by row for a matmul in FP8.
"""

from dataclasses import dataclass
from functools import cache
from typing import TypeGuard

import torch
from torch import Tensor
from torch.nn.functional import pad

from ayaserver.formats.packing import STRIP, Packing
from ayaserver.kernels.lanes import NVIDIA, Lanes, lanes_of

RUNS = 4
_BITS_AS_AXES = (2,) * 6
_ZERO_MASK = 0xFF
_NEGATIVE_ZERO = 0x80  # of FP8, which an MI300 reads as NaN


@dataclass(frozen=True)
class PackedMatrix:
    packing: Packing
    shape: tuple[int, int]
    words: Tensor  # int32, in the order of `_runs`
    scales: Tensor  # [groups, rows]
    lanes: Lanes = NVIDIA

    @classmethod
    def allocate(
        cls, packing: Packing, rows: int, columns: int, device: torch.device
    ) -> "PackedMatrix":
        words = torch.empty(packing.words_shape(rows, columns), dtype=torch.int32, device=device)
        scales = torch.empty(packing.scales_shape(rows, columns), device=device)
        return cls(packing, (rows, columns), words, scales, lanes_of(device))

    @property
    def device(self) -> torch.device:
        return self.words.device

    @property
    def bits(self) -> int:
        return self.packing.bits

    @property
    def nbytes(self) -> int:
        return self.words.nbytes + self.scales.nbytes

    @property
    def interleaved_rows(self) -> int:
        """How many rows take turns in memory, run by run, as the lanes that read them do."""
        in_whole_blocks = self.shape[0] % self.lanes.rows == 0 and not self.packing.is_float8
        return self.lanes.rows if in_whole_blocks else 1

    @property
    def together(self) -> int:
        """How many neighbouring columns a run has at a time."""
        return 2 ** (5 - self.lanes.column_bits[1])

    def write(
        self, first_row: int, codes: Tensor, scales: Tensor, zeros: Tensor | None = None
    ) -> None:
        """Store whole rows of `codes`, a byte each. Scales and zero points are [rows, groups]."""
        count, strips, bits = len(codes), len(self.words), self.packing.bits
        rows = slice(first_row, first_row + count)
        codes = pad(codes.view(torch.uint8), (0, strips * STRIP - self.shape[1]))
        if self.packing.is_float8:
            codes = codes.masked_fill(codes == _NEGATIVE_ZERO, 0)
        codes = codes.view(count, strips, *_BITS_AS_AXES).permute(0, 1, *self._axes)
        packed, *higher = codes.reshape(count, strips, RUNS, -1, 8 // bits).unbind(-1)
        for place, code in enumerate(higher, 1):
            packed = packed | code << place * bits
        runs, places = self._runs(rows)
        runs[places] = packed.contiguous().view(torch.int32)

        scales = scales.float().reshape(count, -1)
        if zeros is not None:  # this changes a scale by at most 2**-15 of itself
            zeros = zeros.reshape(count, -1).int()
            scales = (scales.view(torch.int32) & ~_ZERO_MASK | zeros).view(torch.float32)
        self.scales[:, rows] = pad(scales, (0, len(self.scales) - scales.shape[1])).T

    def read(self, rows: slice) -> Tensor:
        """The weights of these rows, in float32."""
        runs, places = self._runs(rows)
        packed = runs[places].view(torch.uint8)
        count, strips = packed.shape[:2]
        table = _values_by_byte(self.packing, self.device)
        values = table.index_select(0, packed.int().flatten()).view(torch.float32)
        back = (2 + self._axes.index(axis) for axis in range(2, 8))
        values = values.view(count, strips, *_BITS_AS_AXES).permute(0, 1, *back).reshape(count, -1)

        scales = self.scales[:, rows].T[..., None]
        if ragged := -values.shape[1] % (self.packing.group or 1):
            values = pad(values, (0, ragged))
        weights = values.view(count, len(self.scales), -1)
        if self.packing.has_zeros:
            weights -= scales.view(torch.int32) & _ZERO_MASK
        return weights.mul_(scales).view(count, -1)[:, : self.shape[1]]

    def _runs(self, rows: slice) -> tuple[Tensor, tuple[Tensor | slice, ...]]:
        """A view of the words, and the index that picks from it [rows, strips, runs, words]."""
        strips, height, together = len(self.words), self.shape[0], self.interleaved_rows
        if self.packing.is_float8:
            return self.words.view(height, strips, RUNS, -1), (rows,)
        if together == 1:
            return self.words.view(strips, height, RUNS, -1).transpose(0, 1), (rows,)
        blocks = self.words.view(strips, height // together, RUNS, together, -1)
        numbers = torch.arange(*rows.indices(height), device=self.device)
        return blocks.permute(1, 3, 0, 2, 4), (numbers // together, numbers % together)

    @property
    def _axes(self) -> list[int]:
        """Of [rows, strips, *bits of the column], in the order of a row's runs."""
        order = list(self.lanes.column_bits)
        if self.packing.pairs_apart:  # the last bit then chooses the half of a word
            order.insert(self.packing.bits.bit_length(), order.pop())
        return [2 + axis for axis in order]


Matrix = Tensor | PackedMatrix


def is_float8(matrix: Matrix) -> TypeGuard[PackedMatrix]:
    return isinstance(matrix, PackedMatrix) and matrix.packing.is_float8


@cache
def _values_by_byte(packing: Packing, device: torch.device) -> Tensor:
    """The float32 values of each possible byte, low bits first, as one element: that is faster."""
    shifts = torch.arange(0, 8, packing.bits)
    codes = torch.arange(256)[:, None] >> shifts & 2**packing.bits - 1
    values = torch.tensor(packing.values, dtype=torch.float32)[codes]
    return values.view(getattr(torch, f"int{32 * len(shifts)}")).flatten().to(device)
