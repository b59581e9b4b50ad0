"""What `doctor` checks: the machine, quickly, and the GPU libraries, each in its own process."""

from typing import NamedTuple


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str  # what was found and, where that is a fault, what to do
