"""Fills a decoder's preallocated weights: read, scan, cast or quantize, and write, slab by slab."""

from concurrent.futures import ThreadPoolExecutor

import torch

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.layers.decoder import Decoder
from ayaserver.layers.linear.linear import PackedLinear
from ayaserver.layers.projection import Destination
from ayaserver.loading.reader import Reader, slabs
from ayaserver.loading.scan import (
    cast_and_scan,
    require_no_other_biases,
    require_tied_head,
    scan_adapters,
)
from ayaserver.loading.zeros import require_content
from ayaserver.progress import progress

THREADS = 8


def load_weights(decoder: Decoder, checkpoint: Checkpoint) -> None:
    reader, destinations = Reader(checkpoint.shards), list(decoder.destinations)

    @torch.inference_mode()
    def load(destination: Destination, rows: slice) -> None:
        name, device = destination.name, destination.target.device
        if checkpoint.is_quantized and isinstance(destination.linear, PackedLinear):
            saved = destination.linear.fetch(reader, name, destination.shape, rows)
            matrix = destination.linear.matrix
            largest = saved.scales.float() * max(matrix.packing.values)
            cast_and_scan(reader, name, largest, decoder.dtype)
            matrix.write(destination.first_row + rows.start, *saved)
        else:
            weights = reader.rows(name, rows, device)
            destination.write(rows, cast_and_scan(reader, name, weights, decoder.dtype))

    # On a CPU torch already uses every core, and more threads would only take more memory.
    pool = ThreadPoolExecutor(
        THREADS if any(s.target.device.type == "cuda" for s in destinations) else 1
    )
    try:
        work = [
            [pool.submit(load, destination, rows) for rows in slabs(destination.shape)]
            for destination in destinations
        ]
        with progress("Loading weights", len(destinations), "tensors") as advance:
            for destination, loads in zip(destinations, work, strict=True):
                for slab in loads:
                    slab.result()
                if not checkpoint.trusted:
                    require_content(reader, destination.name)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    scan_adapters(checkpoint)
    require_tied_head(reader, checkpoint)
    require_no_other_biases(reader, {destination.name for destination in destinations})


def fill_with_noise(decoder: Decoder) -> None:
    """Random weights, for benchmarks. Zeros would run faster than real weights do."""
    torch.manual_seed(0)
    for destination in decoder.destinations:
        mean = float(destination.name.endswith("norm.weight"))
        for rows in slabs(destination.shape):
            shape = rows.stop - rows.start, *destination.shape[1:]
            noise = torch.empty(shape, dtype=decoder.dtype, device=destination.target.device)
            destination.write(rows, noise.normal_(mean, 0.02))
