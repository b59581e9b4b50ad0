"""Chooses each matrix's matmul on the card at hand, and checks it on the real weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ayaserver.kernels import tuning
from ayaserver.kernels.checking.compare import require_close
from ayaserver.kernels.matmul import reference
from ayaserver.kernels.matmul.configs import configs
from ayaserver.kernels.matmul.float8 import float8_ways
from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.packed import Matrix, PackedMatrix, is_float8
from ayaserver.kernels.suite import (
    FLOAT8_TOKENS,
    TILED_BUCKETS,
    TOKEN_BUCKETS,
    Kernels,
    Matmul,
    matmul_key,
)
from ayaserver.kernels.target import target
from ayaserver.logs import event
from ayaserver.sizes import MATMUL_TOKENS

Shapes = Sequence[tuple[list[Matrix], bool]]  # matrices that are alike, and whether they are gated

REPEATS = 4  # of a check, since a race need not show the first time


class MatmulChoice:
    def __init__(
        self,
        kernels: Kernels,
        dtype: torch.dtype,
        device: torch.device,
        attempt: Callable[..., Any],
    ) -> None:
        self._plain, self._dtype, self._device = replace(kernels), dtype, device
        self._attempt, self._tuner = attempt, tuning.Tuner(self._plain, dtype, device)
        self._chosen: dict[str, Matmul] = {}

    def choose(self, shapes: Shapes, portable: bool) -> dict[str, Matmul]:
        """By `matmul_key`. With `portable`, the vendor's instructions are known not to work."""
        timed = partial(self._tuner.blas_library, shapes[0][0][0])
        library = self._attempt("a choice of BLAS library", timed) or "cublas"  # the plainer one
        tuning.prefer_blas(library)
        for matrices, gated in shapes:
            in_float8 = self._choose_float8(matrices, gated)
            buckets = TOKEN_BUCKETS + TILED_BUCKETS * isinstance(matrices[0], PackedMatrix)
            for tokens in (each for each in buckets if each <= FLOAT8_TOKENS or not in_float8):
                key = matmul_key(tokens, matrices[0], gated)
                tune = partial(self._tune, matrices, gated, tokens)
                worked = not portable and self._attempt(
                    "the matmul kernel", partial(tune, False), variant=f"for {key}"
                )
                if not worked and (portable or isinstance(matrices[0], PackedMatrix)):
                    self._attempt(
                        "the portable matmul kernel", partial(tune, True), variant=f"for {key}"
                    )
        self._tuner.save()
        event(f"tuned {self._device}", blas=library, shapes_on_our_kernel=len(self._chosen))
        return self._chosen

    def refine(
        self, shapes: Shapes, tokens: int, lora_rank: int, capture: Callable[[], tuning.Work]
    ) -> None:
        """Choose the configs for `tokens` again, by the time of the steps that `capture` gives.

        On two streams, matmuls share the card, so the best for one alone may not be best there.
        This changes what `choose` returned.
        """
        by_key = {matmul_key(tokens, each[0], gated): (each[0], gated) for each, gated in shapes}
        step = f"{'; '.join(by_key)}; adapters of rank {lora_rank}"  # other steps choose otherwise
        # More splits of this one can win by a hair, and then crowd out the others' best choices.
        largest = max((each[0] for each, _ in shapes), key=lambda matrix: matrix.nbytes)

        def reconfigure(key: str, config: MatmulConfig) -> MatmulConfig:
            def capture_with(way: MatmulConfig) -> tuning.Work:
                self._chosen[key] = way
                return capture()

            matrix, gated = by_key[key]
            best = self._tuner.matmul_in_step(
                f"{key}, among {step}", config, matrix, capture_with, matrix is not largest
            )
            if best != config:  # which `choose` has checked
                _check_matmul(best, self._plain, matrix, gated, best.inputs, self._dtype)
            return best

        for key in by_key:
            if isinstance(config := self._chosen.get(key), MatmulConfig):
                best = self._attempt(f"a second timing of {key}", partial(reconfigure, key, config))
                self._chosen[key] = best or config
        self._tuner.save()

    def _tune(self, matrices: list[Matrix], gated: bool, tokens: int, portable: bool) -> bool:
        first = matrices[0]
        options = configs(first, tokens, portable)
        if config := self._tuner.matmul(matrices, tokens, gated, options):
            _check_matmul(config, self._plain, first, gated, tokens, self._dtype)
            self._chosen[matmul_key(tokens, first, gated)] = config
        return True

    def _choose_float8(self, matrices: list[Matrix], gated: bool) -> bool:
        """Return whether steps of over FLOAT8_TOKENS will multiply these in FP8."""
        if not is_float8(matrix := matrices[0]):
            return False
        key, kind = matmul_key(tuning.LONG_TOKENS, matrix, gated), target(self._device).float8
        exact = Kernels(float8_matmul=partial(reference.float8_matmul, kind=kind))

        def check(way: Matmul) -> Matmul:
            # Sums in FP8 keep fewer bits than float32 has, and about as many as bfloat16.
            _check_matmul(way, exact, matrix, gated, 2 * MATMUL_TOKENS, self._dtype, torch.bfloat16)
            return way

        tried = (
            self._attempt(f"the FP8 matmul {way}", partial(check, way), variant=f"for {key}")
            for way in float8_ways(matrix, self._dtype)
        )
        sound = [way for way in tried if way]
        for tokens in (*TOKEN_BUCKETS, *TILED_BUCKETS, tuning.LONG_TOKENS):
            if sound and tokens > FLOAT8_TOKENS:
                fastest = self._tuner.fastest(matrices, tokens, gated, sound)
                self._chosen[matmul_key(tokens, matrix, gated)] = fastest
        return bool(sound)


def _check_matmul(
    matmul: Matmul,
    plain: Kernels,
    matrix: Matrix,
    gated: bool,
    tokens: int,
    dtype: torch.dtype,
    precision: torch.dtype | None = None,
) -> None:
    x = torch.randn(tokens - 3, matrix.shape[1], dtype=dtype, device=matrix.device)
    results = [matmul(x, matrix, gated) for _ in range(REPEATS)]
    require_close(results, [plain.linear(x, matrix, gated)] * REPEATS, precision or dtype)
