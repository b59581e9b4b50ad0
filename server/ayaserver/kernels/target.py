"""The one place where kernels learn which kind of card they are built for."""

from dataclasses import dataclass
from functools import cache

import torch
import triton

# Triton's default so far. 3.9 warns that it will change, unless it is stated.
triton.knobs.language.default_fp_fusion = True


@dataclass(frozen=True)
class Target:
    vendor: str  # Triton's name for it: "cuda" or "hip"; "" under the interpreter
    shared_bytes: int  # of shared memory for one program
    processors: int  # multiprocessors or compute units

    @property
    def is_roomy(self) -> bool:
        """Whether deep pipelines and large tiles fit. AMD's cards have 64 KiB."""
        return self.shared_bytes >= 160 * 1024


@cache
def target(device: torch.device) -> Target:
    """What Triton's active driver says, so a driver for a card that is not present also works."""
    if triton.knobs.runtime.interpret:
        return Target("", 64 * 1024, 8)
    driver = triton.runtime.driver.active
    facts = driver.utils.get_device_properties(device.index or 0)
    vendor = driver.get_current_target().backend
    return Target(vendor, facts["max_shared_mem"], facts["multiprocessor_count"])
