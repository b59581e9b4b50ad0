"""Which weights each vendor's matrix instructions take from each lane.

A row of a strip is cut into four runs of 16 weights, one for each lane that serves that row.
Weights are packed as those runs, in the order of the lanes, so unpacked weights never change lanes.
Any order gives the right matmul on any card, but only the card's own is fast.
"""

from typing import NamedTuple

import torch


class Lanes(NamedTuple):
    # A column's number in its strip has six bits, 0 the highest. The first two named here choose
    # its run, and the others its place in the run.
    column_bits: tuple[int, ...]
    # Lanes count through this many rows before they take the next run.
    rows: int


NVIDIA = Lanes(column_bits=(3, 4, 0, 1, 2, 5), rows=1)  # mma: two columns at a time
AMD = Lanes(column_bits=(1, 2, 0, 3, 4, 5), rows=16)  # MFMA: eight columns at a time

on_cpu = NVIDIA  # replaced while CPU tensors stand in for an absent card's


def lanes_of(device: torch.device) -> Lanes:
    if device.type != "cuda":
        return on_cpu
    return AMD if torch.version.hip else NVIDIA
