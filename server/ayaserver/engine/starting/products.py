"""Chooses each matrix's product on the card at hand, and checks it on the real weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ayaserver.kernels import reference, tuning
from ayaserver.kernels.checking.compare import require_close
from ayaserver.kernels.float8 import float8_ways
from ayaserver.kernels.packed import Matrix, PackedMatrix, is_float8
from ayaserver.kernels.product import Tiling
from ayaserver.kernels.suite import FLOAT8_ROWS, ROW_BUCKETS, Kernels, Product, product_key
from ayaserver.kernels.target import target
from ayaserver.logs import event, log
from ayaserver.sizes import MATMUL_TOKENS

Groups = Sequence[tuple[list[Matrix], bool]]  # matrices that are alike, and whether they are gated

REPEATS = 4  # of a check, since a race need not show the first time
SAMPLED_ROWS = 64
MAX_DROPPED = 0.005  # of a matrix's norm; bfloat16 rounds away about half as much


class ProductChoice:
    def __init__(
        self,
        kernels: Kernels,
        dtype: torch.dtype,
        device: torch.device,
        attempt: Callable[..., Any],
    ) -> None:
        self._plain, self._dtype, self._device = replace(kernels), dtype, device
        self._attempt, self._tuner = attempt, tuning.Tuner(self._plain, dtype, device)
        self._chosen: dict[str, Product] = {}

    def choose(self, groups: Groups, portable: bool) -> dict[str, Product]:
        """By `product_key`. With `portable`, the vendor's instructions are known not to work."""
        timed = partial(self._tuner.blas_library, groups[0][0][0])
        library = self._attempt("a choice of BLAS library", timed) or "cublas"  # the plainer one
        tuning.prefer_blas(library)
        for matrices, gated in groups:
            in_float8 = self._choose_float8(matrices, gated)
            for rows in (rows for rows in ROW_BUCKETS if rows <= FLOAT8_ROWS or not in_float8):
                key = product_key(rows, matrices[0], gated)
                tune = partial(self._tune, matrices, gated, rows)
                worked = not portable and self._attempt(
                    f"the product kernel for {key}", partial(tune, False)
                )
                if not worked and (portable or isinstance(matrices[0], PackedMatrix)):
                    self._attempt(f"the portable product kernel for {key}", partial(tune, True))
        self._tuner.save()
        event(f"tuned {self._device}", blas=library, shapes_on_our_kernel=len(self._chosen))
        if self._dtype == torch.float16 and target(self._device).drops_denormals:
            warn_of_denormals([matrix for matrices, _ in groups for matrix in matrices])
        return self._chosen

    def refine(self, groups: Groups, lora_rank: int, capture: Callable[[], tuning.Work]) -> None:
        """Choose short steps' tilings again, by the time of the steps that `capture` gives.

        On two streams, products share the card, so the best for one alone may not be best there.
        This changes what `choose` returned.
        """
        by_key = {product_key(1, each[0], gated): (each[0], gated) for each, gated in groups}
        step = f"{'; '.join(by_key)}; adapters of rank {lora_rank}"  # other steps choose otherwise
        # More splits of this one can win by a hair, and then crowd out the others' best choices.
        largest = max((each[0] for each, _ in groups), key=lambda matrix: matrix.nbytes)

        def retile(key: str, tiling: Tiling) -> Tiling:
            def capture_with(way: Tiling) -> tuning.Work:
                self._chosen[key] = way
                return capture()

            matrix, gated = by_key[key]
            best = self._tuner.product_in_step(
                f"{key}, among {step}", tiling, matrix, capture_with, matrix is not largest
            )
            if best != tiling:  # which `choose` has checked
                _check_product(best, self._plain, matrix, gated, best.inputs, self._dtype)
            return best

        for key in by_key:
            if isinstance(tiling := self._chosen.get(key), Tiling):
                best = self._attempt(f"a second timing of {key}", partial(retile, key, tiling))
                self._chosen[key] = best or tiling
        self._tuner.save()

    def _tune(self, matrices: list[Matrix], gated: bool, rows: int, portable: bool) -> bool:
        first = matrices[0]
        options = tuning.tilings(first, rows, portable)
        if tiling := self._tuner.product(matrices, rows, gated, options):
            _check_product(tiling, self._plain, first, gated, rows, self._dtype)
            self._chosen[product_key(rows, first, gated)] = tiling
        return True

    def _choose_float8(self, matrices: list[Matrix], gated: bool) -> bool:
        """Return whether steps of over FLOAT8_ROWS will multiply these in FP8."""
        if not is_float8(matrix := matrices[0]):
            return False
        key, kind = product_key(tuning.LONG_ROWS, matrix, gated), target(self._device).float8
        exact = Kernels(float8_product=partial(reference.float8_product, kind=kind))

        def check(way: Product) -> Product:
            # Sums in FP8 keep fewer bits than float32 has, and about as many as bfloat16.
            _check_product(
                way, exact, matrix, gated, 2 * MATMUL_TOKENS, self._dtype, torch.bfloat16
            )
            return way

        tried = (
            self._attempt(f"the FP8 product {way} for {key}", partial(check, way))
            for way in float8_ways(matrix)
        )
        sound = [way for way in tried if way]
        for rows in (*ROW_BUCKETS, tuning.LONG_ROWS):
            if sound and rows > FLOAT8_ROWS:
                fastest = self._tuner.fastest(matrices, rows, gated, sound)
                self._chosen[product_key(rows, matrix, gated)] = fastest
        return bool(sound)


def warn_of_denormals(matrices: Sequence[Matrix]) -> None:
    """Inputs are lifted out of an MI200's way, but weights that small are lost in any product."""
    worst = 0.0
    for matrix in matrices:
        rows = slice(0, SAMPLED_ROWS)
        sample = matrix.read(rows) if isinstance(matrix, PackedMatrix) else matrix[rows].float()
        dropped = sample * (sample.abs() < torch.finfo(torch.float16).tiny)
        worst = max(worst, float(dropped.norm() / sample.norm().clamp(min=1e-30)))
    if worst > MAX_DROPPED:
        log.warning(
            "This card reads float16 values under 0.00006 as zero, which changes one of the "
            "model's matrices by %.1f%%. Serve it with --dtype bfloat16.",
            100 * worst,
        )


def _check_product(
    product: Product,
    plain: Kernels,
    matrix: Matrix,
    gated: bool,
    rows: int,
    dtype: torch.dtype,
    precision: torch.dtype | None = None,
) -> None:
    x = torch.randn(rows - 3, matrix.shape[1], dtype=dtype, device=matrix.device)
    results = [product(x, matrix, gated) for _ in range(REPEATS)]
    require_close(results, [plain.linear(x, matrix, gated)] * REPEATS, precision or dtype)
