"""Finds weights that would load without complaint and then produce nonsense."""

import math
from collections.abc import Container

import torch
from torch import Tensor

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.checkpoint.shards import ADAPTER_WEIGHTS
from ayaserver.errors import StartupError
from ayaserver.loading.reader import Reader, slabs
from ayaserver.loading.zeros import CODES, require_content
from ayaserver.models.weights import EMBEDDING, HEAD

CPU = torch.device("cpu")


def cast_and_scan(reader: Reader, name: str, saved: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast part of a tensor. Any bad value shows in its norm."""
    cast = saved.to(dtype)
    if math.isfinite(torch.linalg.vector_norm(cast, dtype=torch.float32)):
        return cast
    saved = saved.float()  # FP8 has few operations of its own
    if saved.isfinite().all() and not cast.isfinite().all():
        raise StartupError(
            f"{reader.locate(name)} holds a value of size {float(saved.abs().max()):.3g}, which "
            f"overflows {str(dtype).removeprefix('torch.')}. Use --dtype bfloat16."
        )
    raise StartupError(
        f"{reader.locate(name)} holds NaN, infinite or absurdly large values. The file is damaged, "
        "or was converted badly: download it again."
    )


def require_tied_head(reader: Reader, checkpoint: Checkpoint) -> None:
    """A tied model may come with a copy of its embeddings as the head, which is not loaded."""
    model, head = checkpoint.architecture, f"{HEAD}.weight"
    if not (model and model.tied_embeddings and head in reader):
        return
    for rows in slabs(reader.shape(head)):
        table, copy = reader.rows(f"{EMBEDDING}.weight", rows, CPU), reader.rows(head, rows, CPU)
        # Either may have been rounded: AutoRound saves float32 embeddings with a 16-bit head.
        if not (copy.to(table.dtype).equal(table) or table.to(copy.dtype).equal(copy)):
            raise StartupError(
                f"{reader.locate(head)} differs from the embeddings, to which config.json ties it. "
                'If the head was trained apart, set "tie_word_embeddings": false there.'
            )


def require_no_other_biases(reader: Reader, loaded: Container[str]) -> None:
    """Some quantizers give every matrix a bias of zeros, which is not loaded."""
    for name in reader.names():
        if name.endswith(".bias") and name not in loaded and reader.whole(name).any():
            raise StartupError(
                f"{reader.locate(name)} is not zero, but config.json gives the model no such bias. "
                "config.json and the weights must come from the same model: download both again."
            )


def scan_checkpoint(checkpoint: Checkpoint, dtype: str) -> None:
    """Scan every tensor on the CPU, for a backend that loads them itself."""
    reader = Reader(checkpoint.shards)
    _scan(reader, dtype, checkpoint.trusted, is_known=bool(checkpoint.architecture))
    scan_adapters(checkpoint)
    if not checkpoint.unsupported:
        require_tied_head(reader, checkpoint)


def scan_adapters(checkpoint: Checkpoint) -> None:
    for adapter in checkpoint.adapters:
        reader = Reader([adapter.folder / ADAPTER_WEIGHTS])
        _scan(reader, "float32", checkpoint.trusted, is_known=True)


def _scan(reader: Reader, dtype: str, trusted: bool, is_known: bool) -> None:
    for name in reader.names():
        if not (shape := reader.shape(name)) or not all(shape):
            continue
        suffix = name.rpartition(".")[2]
        kind = getattr(torch, dtype) if suffix == "weight" else torch.float32
        for rows in slabs(shape):
            if (part := reader.rows(name, rows, CPU)).is_floating_point():
                cast_and_scan(reader, name, part, kind)
        if trusted:
            continue
        if suffix in CODES:
            require_content(reader, name.removesuffix(suffix) + "weight", is_known)
        elif len(shape) > 2 and "zero" not in suffix:  # all of a layer's experts in one tensor
            require_content(reader, name, is_known=False)
