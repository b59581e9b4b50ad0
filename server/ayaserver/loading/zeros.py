"""Finds what a broken download leaves: a file of the right size, with zeros for the lost parts.

Each check follows the reading of its tensors, and looks at a few bytes a MiB, so it costs no I/O.
"""

import re

import torch
from torch import Tensor

from ayaserver.errors import StartupError
from ayaserver.formats.scaled import beside
from ayaserver.loading.reader import Reader
from ayaserver.units import MIB

CODES = ("weight", "qweight", "weight_packed")
# Zero points are left out, since those of a sound matrix may all be zero.
_SCALES = ("scales", "weight_scale", "weight_scale_inv", "SCB", "weight.absmax")
_PROBE_BYTES = 32
_TABLE = re.compile(r"embed|(^|\.)(lm_head|wte|wpe|output)\.\w+$")
# Layers are added to a model, and adapters begin, with zeros in these.
_OUTPUT = re.compile(
    r"\.(o_proj|down_proj|out_proj|c_proj|dense\w*|fc2|wo|w2|lora_B(\.\w+)?)\.weight$"
)


def require_content(reader: Reader, weight: str, is_known: bool = True) -> None:
    """Unless the family `is_known`, a small tensor may be all zeros, as Gemma's norms begin."""
    names = dict.fromkeys([weight, *(beside(weight, suffix) for suffix in (*CODES, *_SCALES))])
    parts = {name: reader.whole(name) for name in names if name in reader}
    size = max(part.nbytes for part in parts.values())
    if weight.endswith("bias") or not (is_known or size >= MIB):
        return
    for name, part in parts.items():
        data = part.flatten().view(torch.uint8)
        if not (data[:_PROBE_BYTES].any() or data.any()):
            # An empty matrix that was quantized has the same code and scale everywhere.
            if _OUTPUT.search(weight) and all(map(_is_uniform, parts.values())):
                return
            raise _damaged(reader, name, "is all zeros")
        # A scale stands for many weights, so a shorter run of them empties as much of the matrix.
        run = max(MIB * len(data) // size, 2 * _PROBE_BYTES)
        if _has_run(data, run) and (not _TABLE.search(weight) or _cuts_a_row(data, len(part))):
            raise _damaged(reader, name, "has zeros for 1 MiB or more of its matrix")


def _has_run(data: Tensor, length: int) -> bool:
    """Any run of `length` zeros covers one of the probes, so only their surroundings are read."""
    if len(data) < length:
        return False
    stride = length - _PROBE_BYTES
    empty = data.unfold(0, _PROBE_BYTES, stride).amax(1) == 0
    starts = (probe * stride for probe in empty.nonzero().flatten().tolist())
    around = (data[max(start - length, 0) : start + length] for start in starts)
    return any(bytes(length) in window.numpy().tobytes() for window in around)


def _cuts_a_row(data: Tensor, count: int) -> bool:
    """Spare tokens have whole rows of zeros, while a lost part begins or ends inside one."""
    rows = data.view(count, -1)
    spare = rows.amax(1) == 0
    starts, ends = (
        (edge.amax(1) == 0) & ~spare for edge in (rows[:, :_PROBE_BYTES], rows[:, -_PROBE_BYTES:])
    )
    return bool((ends[:-1] & spare[1:]).any() or (spare[:-1] & starts[1:]).any())


def _is_uniform(part: Tensor) -> bool:
    values = part.flatten().view(torch.uint8).view(-1, part.element_size())
    return values[1:].equal(values[:-1])


def _damaged(reader: Reader, name: str, how: str) -> StartupError:
    return StartupError(
        f"{reader.locate(name)} {how}, as a broken download leaves it: download it again. If it "
        "was saved so on purpose, pass --trust_checkpoint."
    )
