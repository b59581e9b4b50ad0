"""Chooses how to multiply, by a brief timing on the card at hand. The choices are kept on disk."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch
import triton
from torch import Tensor
from torch.nn import functional

from ayaserver.kernels.packed import Matrix, PackedMatrix
from ayaserver.kernels.product import Tiling
from ayaserver.kernels.suite import Kernels, Product, product_key
from ayaserver.kernels.target import target
from ayaserver.logs import log

W = TypeVar("W", bound=Product | None)
Work = Callable[[], object]

LONG_ROWS = 2048
MAX_SLEEP_CYCLES = 30_000_000  # work that waits for the device never gets ahead of it
SPLITS = (1, 2, 3, 4, 6, 8)
# A timing goes through this much of different layers' weights, so that no cache holds them.
TIMED_BYTES = 2**29
REPLAY_LAUNCHES = 16  # what replaying a few graphs costs the host
STEP_TIE = 1.003  # timings of whole steps that are this close count as equal

# By code (None is dense) and rows of input: outputs, strips, warps and stages.
# From 64 dense rows on, none that was tried made a step faster than torch's product does.
# Only NF4, whose sums are scaled after each strip, may take one strip a turn. For the others,
# Triton 3.6 would unpack the next weights into registers that Hopper is still multiplying.
_ROOMY: dict[str | None, dict[int, list[tuple[int, int, int, int]]]] = {
    None: {16: [(64, 2, 4, 4)], 32: [(64, 2, 4, 4)], 64: [], 128: []},
    "int8": {16: [(64, 2, 4, 3)], 32: [(64, 2, 4, 3)], 64: [(64, 2, 4, 3)], 128: [(128, 2, 8, 3)]},
    "fp8": {
        16: [(64, 4, 4, 3)],
        32: [(64, 2, 4, 3), (64, 4, 4, 3)],
        64: [(64, 2, 4, 3)],
        128: [(128, 2, 8, 3)],
    },
    "nf4": {
        16: [(64, 2, 4, 3), (128, 2, 4, 3)],
        32: [(64, 1, 4, 4)],
        64: [(64, 1, 4, 4)],
        128: [(64, 1, 4, 4)],
    },
    "int4": {
        16: [(64, 2, 4, 3), (128, 4, 4, 3)],
        32: [(64, 2, 4, 3), (128, 2, 4, 3)],
        64: [(64, 2, 4, 3), (128, 2, 4, 3)],
        128: [(128, 2, 8, 3)],
    },
}
# For AMD's matrix cores, by rows of input. A wavefront has weights of its own, so that they stay
# in its registers and are unpacked once. `python -m benchmarks.amd` shows what they cost.
# At 64 rows, one strip a turn in two stages makes Triton 3.6 leave out one of gfx942's wait states.
_CDNA = {
    16: [(64, 4, 4, 2), (64, 4, 4, 1), (32, 4, 2, 2)],
    32: [(64, 2, 4, 2), (128, 1, 4, 2)],
    64: [(128, 2, 4, 2), (64, 2, 2, 2)],
    128: [(128, 1, 2, 1)],
}
# These codes spill registers with the tiling above, as 4-bit integers do with this one.
_CDNA_BY_CODE = {("fp8", 128): [(256, 1, 4, 1)], ("nf4", 128): [(256, 1, 4, 1)]}
# For other cards with little shared memory, and for dense matrices, which pass through it.
_TIGHT = {
    16: [(64, 2, 4, 2), (64, 4, 4, 1), (32, 2, 2, 2)],
    32: [(64, 2, 4, 2), (128, 1, 4, 2)],
    64: [(64, 1, 4, 2), (128, 1, 8, 2)],
    128: [(64, 1, 8, 1)],
}


def tilings(matrix: Matrix, rows: int, portable: bool = False) -> list[Tiling]:
    """The kernels worth compiling for the matrix's format and card."""
    packing, card = (
        matrix.packing if isinstance(matrix, PackedMatrix) else None,
        target(matrix.device),
    )
    if card.is_roomy:
        options = _ROOMY[packing.code if packing else None][rows]
    elif card.is_cdna and packing:
        options = _CDNA_BY_CODE.get((packing.code, rows), _CDNA[rows])
    else:
        options = _TIGHT[rows]
    return [Tiling(rows, *option, portable=portable) for option in options]


def microseconds(work: Work, launches: int) -> float:
    """The device's time for `work`, free of the host's time for its launches."""
    work()  # this may compile
    times: list[float] = []
    cycles = launches * 100_000
    while len(times) < 3:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(cycles)  # the launches queue up behind this
        start.record()
        work()
        end.record()
        host_was_late = start.query()
        end.synchronize()
        if host_was_late and cycles < MAX_SLEEP_CYCLES:
            cycles *= 3
        else:
            times.append(start.elapsed_time(end) * 1000)
    return min(times)


def prefer_blas(library: str) -> None:
    """Set torch's BLAS library, muting a notice from C++ that would break a JSON log."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        torch.backends.cuda.preferred_blas_library(library)
    finally:
        os.dup2(saved, 2)
        os.close(saved)


class Tuner:
    def __init__(self, kernels: Kernels, dtype: torch.dtype, device: torch.device) -> None:
        self._kernels, self._dtype, self._device = kernels, dtype, device
        card = torch.cuda.get_device_properties(device)
        facts = card.name, card.multi_processor_count, dtype, torch.__version__, triton.__version__
        code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
        digest = hashlib.sha256(repr(facts).encode() + code).hexdigest()[:16]
        self._file = Path(triton.knobs.cache.dir, f"ayaserver-tuning-{digest}.json")
        self._choices: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):  # a lost or damaged file costs only time
            self._choices = dict(json.loads(self._file.read_text()))

    def blas_library(self, matrix: Matrix) -> str:
        """The faster of torch's two, which on AMD are rocBLAS and hipBLASLt."""
        dense = self._kernels.dense(matrix, self._dtype)
        inputs = [self._input(rows, dense) for rows in (16, LONG_ROWS)]

        def cost(library: str) -> float:
            prefer_blas(library)
            short, long = (microseconds(lambda x=x: functional.linear(x, dense), 1) for x in inputs)  # type: ignore[misc]
            # In a tie, the newer does better beside a second stream.
            return short * long * (1 if library == "cublaslt" else 1.1)

        return self._choose(f"library for {tuple(dense.shape)}", ["cublas", "cublaslt"], cost)

    def product(
        self, matrices: Sequence[Matrix], rows: int, gated: bool, options: Sequence[Tiling]
    ) -> Tiling | None:
        """The fastest way for `matrices`, which are alike. None stands for torch's product."""
        ways = None, *self._splittings(options, matrices[0])
        return self.fastest(matrices, rows, gated, ways)

    def fastest(self, matrices: Sequence[Matrix], rows: int, gated: bool, ways: Sequence[W]) -> W:
        first, named = matrices[0], {repr(way): way for way in ways}
        timed, x = matrices[: min(TIMED_BYTES // first.nbytes + 1, 16)], self._input(rows, first)

        def cost(name: str) -> float:
            product: Product = named[name] or self._kernels.linear  # type: ignore[assignment]
            return microseconds(lambda: [product(x, m, gated) for m in timed], len(timed))

        return named[self._choose(product_key(rows, first, gated), list(named), cost)]

    def product_in_step(
        self,
        key: str,
        tiling: Tiling,
        matrix: Matrix,
        capture: Callable[[Tiling], Work],
        may_split_more: bool,
    ) -> Tiling:
        """The way that makes `capture`'s whole steps shortest, or in a tie `tiling`."""
        ways = tiling, *self._splittings(tilings(matrix, tiling.inputs, tiling.portable), matrix)
        named = {repr(way): way for way in ways if may_split_more or way.splits <= tiling.splits}

        def cost(way: Tiling) -> float:
            return microseconds(capture(way), REPLAY_LAUNCHES)

        if self._choices.get(key) not in named:
            best = min(named.values(), key=cost)
            # The best of several is partly luck, so it must win again.
            is_better = best != tiling and cost(best) * STEP_TIE < cost(tiling)
            self._choices[key] = repr(best if is_better else tiling)
        return named[self._choices[key]]

    def save(self) -> None:
        scratch = self._file.with_suffix(f".{os.urandom(4).hex()}")  # pods may share the folder
        try:
            scratch.write_text(json.dumps(self._choices, indent=1))
            scratch.replace(self._file)
        except OSError as error:
            log.warning("Timings are not kept for the next start: %s. Set TRITON_CACHE_DIR.", error)

    def _choose(self, key: str, options: list[str], cost: Callable[[str], float]) -> str:
        if self._choices.get(key) not in options:
            self._choices[key] = min(options, key=cost)
        return self._choices[key]

    def _splittings(self, options: Sequence[Tiling], matrix: Matrix) -> Iterator[Tiling]:
        enough = 16 * target(self._device).processors
        for tiling in (replace(option, splits=splits) for option in options for splits in SPLITS):
            programs = tiling.splits * tiling.tiles(matrix)
            if tiling.suits(matrix) and (tiling.splits == 1 or programs <= enough):
                yield tiling

    def _input(self, rows: int, matrix: Matrix) -> Tensor:
        return torch.randn(rows, matrix.shape[1], dtype=self._dtype, device=self._device)
