"""Fills a decoder's preallocated weights: read, scan, cast or quantize, and write, slab by slab."""

from concurrent.futures import ThreadPoolExecutor

import torch

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.layers.decoder import Decoder
from ayaserver.layers.linear.linear import PackedLinear
from ayaserver.layers.projection import Slot
from ayaserver.loading.reader import Reader, slabs
from ayaserver.loading.scan import (
    cast_and_scan,
    require_content,
    require_no_other_biases,
    require_tied_head,
)
from ayaserver.progress import progress

THREADS = 8


def load_weights(decoder: Decoder, checkpoint: Checkpoint) -> None:
    reader, slots = Reader(checkpoint.shards), list(decoder.slots())

    @torch.inference_mode()
    def load(slot: Slot, rows: slice) -> float:
        name, device = slot.name, slot.target.device
        if checkpoint.is_quantized and isinstance(slot.linear, PackedLinear):
            saved = slot.linear.fetch(reader, name, slot.shape, rows)
            matrix = slot.linear.matrix
            largest = saved.scales.float() * max(matrix.packing.values)
            _, norm = cast_and_scan(reader, name, largest, decoder.dtype)
            matrix.write(slot.first_row + rows.start, *saved)
            return norm if (saved.codes != saved.codes[0, 0]).any() else 0.0
        weights, norm = cast_and_scan(reader, name, reader.rows(name, rows, device), decoder.dtype)
        slot.write(rows, weights)
        return norm

    # On a CPU torch already uses every core, and more threads would only take more memory.
    pool = ThreadPoolExecutor(THREADS if any(s.target.device.type == "cuda" for s in slots) else 1)
    try:
        work = [[pool.submit(load, slot, rows) for rows in slabs(slot.shape)] for slot in slots]
        with progress("Loading weights", len(slots), "tensors") as advance:
            for slot, norms in zip(slots, work, strict=True):
                require_content(reader, slot.name, [norm.result() for norm in norms])
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    require_tied_head(reader, checkpoint)
    require_no_other_biases(reader, {slot.name for slot in slots})


def fill_with_noise(decoder: Decoder) -> None:
    """Random weights, for benchmarks. Zeros would run faster than real weights do."""
    torch.manual_seed(0)
    for slot in decoder.slots():
        mean = float(slot.name.endswith("norm.weight"))
        for rows in slabs(slot.shape):
            shape = rows.stop - rows.start, *slot.shape[1:]
            noise = torch.empty(shape, dtype=decoder.dtype, device=slot.target.device)
            slot.write(rows, noise.normal_(mean, 0.02))
