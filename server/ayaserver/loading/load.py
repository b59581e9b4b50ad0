"""Fills a decoder's preallocated weights: read, scan, cast or quantize, and write, slab by slab."""

import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from ayaserver.errors import StartupError
from ayaserver.kernels.matrices import QuantizedMatrix
from ayaserver.layers.decoder import Decoder
from ayaserver.layers.layer import Slot
from ayaserver.loading import formats
from ayaserver.loading.reader import Reader, slabs
from ayaserver.loading.scan import cast_and_scan, require_content, require_tied_head
from ayaserver.logs import event
from ayaserver.placement.checkpoint import Checkpoint

THREADS = 8
PROGRESS_SECONDS = 5


def load_weights(decoder: Decoder, checkpoint: Checkpoint) -> None:
    reader, slots = Reader(checkpoint.shards), list(decoder.slots())
    if missing := [slot.name for slot in slots if slot.name not in reader]:
        raise StartupError(f"{checkpoint.folder} lacks the tensor {missing[0]}. Download it again.")

    @torch.inference_mode()
    def load(slot: Slot, rows: slice) -> float:
        name, device = slot.name, slot.target.device
        if checkpoint.quantization == "none" or isinstance(slot.target, Tensor):
            weights, norm = cast_and_scan(
                reader, name, reader.rows(name, rows, device), decoder.dtype
            )
            _write(slot, rows, weights)
            return norm
        if checkpoint.quantization == "int8":
            saved = formats.read_int8(reader, name, rows, device)
        else:
            saved = formats.read_nf4(reader, name, slot.shape, rows, device)
        _, norm = cast_and_scan(reader, name, saved.maxima, decoder.dtype)
        slot.target.write(slot.first_row + rows.start, saved.codes, saved.scales())
        return norm if saved.codes.any() else 0.0

    # On a CPU torch already uses every core, and more threads would only take more memory.
    pool = ThreadPoolExecutor(THREADS if any(s.target.device.type == "cuda" for s in slots) else 1)
    try:
        work = [[pool.submit(load, slot, rows) for rows in slabs(slot.shape)] for slot in slots]
        reported = time.monotonic()
        for done, (slot, norms) in enumerate(zip(slots, work, strict=True), 1):
            require_content(reader, slot.name, [norm.result() for norm in norms])
            if time.monotonic() - reported > PROGRESS_SECONDS:
                reported = time.monotonic()
                event("loading weights", tensors_done=done, tensors=len(slots))
    finally:
        pool.shutdown(cancel_futures=True)
    require_tied_head(reader, checkpoint)


def fill_with_noise(decoder: Decoder) -> None:
    """Random weights, for benchmarks. Zeros would run faster than real weights do."""
    torch.manual_seed(0)
    for slot in decoder.slots():
        mean = float(len(slot.shape) == 1)  # a norm's gains
        for rows in slabs(slot.shape):
            shape = rows.stop - rows.start, *slot.shape[1:]
            noise = torch.empty(shape, dtype=decoder.dtype, device=slot.target.device)
            _write(slot, rows, noise.normal_(mean, 0.02))


def _write(slot: Slot, rows: slice, weights: Tensor) -> None:
    first = slot.first_row + rows.start
    if isinstance(slot.target, QuantizedMatrix):
        quantized = formats.quantize(weights, slot.target.bits)
        slot.target.write(first, quantized.codes, quantized.scales())
    else:
        slot.target[first : first + len(weights)] = weights
