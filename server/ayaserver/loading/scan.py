"""Finds weights that would load without complaint and then produce nonsense."""

import math

import torch
from torch import Tensor

from ayaserver.errors import StartupError
from ayaserver.loading.reader import Reader, slabs
from ayaserver.logs import log
from ayaserver.placement.checkpoint import Checkpoint

CPU = torch.device("cpu")


def cast_and_scan(
    reader: Reader, name: str, saved: Tensor, dtype: torch.dtype
) -> tuple[Tensor, float]:
    """Cast part of a tensor, and return it with its norm, which any bad value makes non-finite."""
    cast = saved.to(dtype)
    norm = float(torch.linalg.vector_norm(cast, dtype=torch.float32))
    if math.isfinite(norm):
        return cast, norm
    if saved.isfinite().all() and not cast.isfinite().all():
        raise StartupError(
            f"{reader.locate(name)} holds a value of size {float(saved.abs().max()):.3g}, which "
            f"overflows {str(dtype).removeprefix('torch.')}. Use --dtype bfloat16."
        )
    raise StartupError(
        f"{reader.locate(name)} holds NaN, infinite or absurdly large values. The file is damaged, "
        "or was converted badly: download it again."
    )


def require_content(reader: Reader, name: str, norm: float) -> None:
    """A download that was preallocated and never finished reads as zeros."""
    if norm:
        return
    if name.endswith(("o_proj.weight", "down_proj.weight")):  # how layers are added to a model
        log.warning("%s is all zeros, so its layer does nothing.", reader.locate(name))
        return
    raise StartupError(
        f"{reader.locate(name)} is all zeros. The file is incomplete, or the model was saved "
        "without its weights: download it again."
    )


def scan_checkpoint(checkpoint: Checkpoint, dtype: str) -> None:
    """Scan every floating-point tensor on the CPU, for a backend that loads them itself."""
    reader = Reader(checkpoint.shards)
    for name in reader.names():
        shape = reader.shape(name)
        if not (shape and all(shape) and reader.rows(name, slice(1), CPU).is_floating_point()):
            continue
        kind = getattr(torch, dtype) if name.endswith(".weight") else torch.float32
        parts = (reader.rows(name, rows, CPU) for rows in slabs(shape))
        norm = sum(cast_and_scan(reader, name, part, kind)[1] for part in parts)
        if checkpoint.architecture and name.endswith(".weight"):
            require_content(reader, name, norm)
