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

from ayaserver import kernels as kernels_package
from ayaserver.kernels.matmul.configs import configs
from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.packed import Matrix
from ayaserver.kernels.suite import Kernels, Matmul, matmul_key
from ayaserver.kernels.target import cdiv, target
from ayaserver.logs import log
from ayaserver.sizes import MATMUL_TOKENS

W = TypeVar("W", bound=Matmul | None)
Work = Callable[[], object]

SOURCES = Path(kernels_package.__file__).parent  # a change to any of them makes timings stale
LONG_TOKENS = 2048
MAX_SLEEP_CYCLES = 30_000_000  # work that waits for the device never gets ahead of it
SPLITS = (1, 2, 3, 4, 6, 8)
# A timing goes through this much of different layers' weights, so that no cache holds them.
TIMED_BYTES = 2**29
REPLAY_LAUNCHES = 16  # what replaying a few graphs costs the host
STEP_TIE = 1.003  # timings of whole steps that are this close count as equal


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
        code = b"".join(path.read_bytes() for path in sorted(SOURCES.rglob("*.py")))
        digest = hashlib.sha256(repr(facts).encode() + code).hexdigest()[:16]
        self._file = Path(triton.knobs.cache.dir, f"ayaserver-tuning-{digest}.json")
        self._choices: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):  # a lost or damaged file costs only time
            self._choices = dict(json.loads(self._file.read_text()))

    def blas_library(self, matrix: Matrix) -> str:
        """The faster of torch's two, which on AMD are rocBLAS and hipBLASLt."""
        dense = self._kernels.dense(matrix, self._dtype)
        inputs = [self._input(tokens, dense) for tokens in (16, LONG_TOKENS)]

        def cost(library: str) -> float:
            prefer_blas(library)
            short, long = (microseconds(lambda x=x: functional.linear(x, dense), 1) for x in inputs)  # type: ignore[misc]
            # In a tie, the newer does better beside a second stream.
            return short * long * (1 if library == "cublaslt" else 1.1)

        return self._choose(f"library for {tuple(dense.shape)}", ["cublas", "cublaslt"], cost)

    def matmul(
        self, matrices: Sequence[Matrix], tokens: int, gated: bool, options: Sequence[MatmulConfig]
    ) -> MatmulConfig | None:
        """The fastest way for `matrices`, which are alike. None stands for torch's matmul."""
        ways = None, *self._splittings(options, matrices[0], tokens)
        return self.fastest(matrices, tokens, gated, ways)

    def fastest(self, matrices: Sequence[Matrix], tokens: int, gated: bool, ways: Sequence[W]) -> W:
        first, named = matrices[0], {repr(way): way for way in ways}
        timed, x = matrices[: min(TIMED_BYTES // first.nbytes + 1, 16)], self._input(tokens, first)

        def cost(name: str) -> float:
            matmul: Matmul = named[name] or self._kernels.linear  # type: ignore[assignment]
            return microseconds(lambda: [matmul(x, m, gated) for m in timed], len(timed))

        return named[self._choose(matmul_key(tokens, first, gated), list(named), cost)]

    def matmul_in_step(
        self,
        key: str,
        config: MatmulConfig,
        matrix: Matrix,
        capture: Callable[[MatmulConfig], Work],
        may_split_more: bool,
    ) -> MatmulConfig:
        """The way that makes `capture`'s whole steps shortest, or in a tie `config`."""
        ways = (
            config,
            *self._splittings(
                configs(matrix, config.inputs, config.portable), matrix, config.inputs
            ),
        )
        named = {repr(way): way for way in ways if may_split_more or way.splits <= config.splits}

        def cost(way: MatmulConfig) -> float:
            return microseconds(capture(way), REPLAY_LAUNCHES)

        if self._choices.get(key) not in named:
            best = min(named.values(), key=cost)
            # The best of several is partly luck, so it must win again.
            is_better = best != config and cost(best) * STEP_TIE < cost(config)
            self._choices[key] = repr(best if is_better else config)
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

    def _splittings(
        self, options: Sequence[MatmulConfig], matrix: Matrix, tokens: int
    ) -> Iterator[MatmulConfig]:
        # A longer step's programs are large, and their parts would take much memory.
        enough = (16 if tokens <= MATMUL_TOKENS else 2) * target(self._device).processors
        for config in (replace(option, splits=splits) for option in options for splits in SPLITS):
            programs = config.splits * config.tiles(matrix) * cdiv(tokens, config.inputs)
            if config.suits(matrix) and (config.splits == 1 or programs <= enough):
                yield config

    def _input(self, tokens: int, matrix: Matrix) -> Tensor:
        return torch.randn(tokens, matrix.shape[1], dtype=self._dtype, device=self._device)
