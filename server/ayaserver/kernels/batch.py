"""One step's rows, as the kernels see them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Rows are tokens, grouped by sequence. Sequences with a single row come first."""

    positions: Tensor  # [rows]
    slots: Tensor  # [rows]: where each row's key and value go in the cache
    starts: Tensor  # [sequences + 1]: each sequence's first row
    tables: Tensor  # [sequences, blocks]: each sequence's cache blocks
    # Known to the host, so that no kernel launch waits for the device.
    row_counts: list[int]
    context_lengths: list[int]

    @property
    def singles(self) -> int:
        return self.row_counts.count(1)

    def to(self, device: torch.device) -> "Batch":
        if device == self.positions.device:
            return self
        return replace(
            self,
            positions=self.positions.to(device),
            slots=self.slots.to(device),
            starts=self.starts.to(device),
            tables=self.tables.to(device),
        )


def upload(host: Tensor, device: torch.device) -> Tensor:
    """Copy a small tensor to `device` without waiting for the work queued there."""
    return host if device.type == "cpu" else host.pin_memory().to(device, non_blocking=True)
