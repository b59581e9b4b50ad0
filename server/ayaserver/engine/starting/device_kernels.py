"""Checks and tunes the kernels on the card at hand."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import torch

from ayaserver.engine.starting.trials import Trials
from ayaserver.formats import OwnFormat, format_of
from ayaserver.formats.format import PackedFormat
from ayaserver.formats.kv import KV_CODES
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import check_kernel
from ayaserver.kernels.packed import Matrix, is_float8
from ayaserver.kernels.suite import FLOAT8_TOKENS, NAMES, Kernels, matmul_key
from ayaserver.layers.decoder import Decoder
from ayaserver.logs import log
from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import stored_weights
from ayaserver.planning.plan import DeviceBudget, Plan
from ayaserver.sizes import KV_BLOCK_TOKENS, MATMUL_TOKENS, SPARE_KV_BLOCKS
from ayaserver.units import GIB

if TYPE_CHECKING:  # these import Triton
    from ayaserver.engine.starting.matmuls import MatmulChoice
    from ayaserver.kernels.tuning import Work

T = TypeVar("T")


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


class DeviceKernels:
    """One device's kernels. They start as the references, and are replaced as checks pass."""

    def __init__(
        self,
        device: str,
        model: Architecture,
        plan: Plan,
        trials: Trials,
        saved: Mapping[str, OwnFormat],
        lora_rank: int,
    ) -> None:
        self.kernels = Kernels()
        self._trials, self._plan = trials, plan
        widths = {f.name: getattr(model, f.name) for f in fields(Cases) if hasattr(model, f.name)}
        dtype = getattr(torch, plan.dtype)
        budget = next(budget for budget in plan.devices if budget.name == device)
        self._cases = Cases(
            device=torch.device(device),
            dtype=dtype,
            cache_blocks=_checked_blocks(plan, budget),
            kv_codes=KV_CODES.get(plan.kv_cache_dtype),
            lora_rank=lora_rank,
            **widths,
        )
        self._has_triton = self._portable = False
        self._card = budget.label
        self._choice: MatmulChoice | None = None
        self._packings = {
            format.packing(weight.shape[1])
            for weight in stored_weights(model)
            if isinstance(format := format_of(weight, plan.quantization, saved), PackedFormat)
        }

    @property
    def can_be_captured(self) -> bool:
        """The reference for attention takes its shapes from the host, which a graph cannot."""
        return self.kernels.has("attention")

    def check_kernels(self) -> None:
        attempt = self._attempt
        if is_gpu(self._cases.device):
            self._has_triton = bool(attempt("Triton", self._start_triton))
        if not self._has_triton:
            return
        for name in NAMES:
            if name != "lora" or self._cases.lora_rank:
                attempt(f"the {name} kernel", partial(self._adopt, name))
        if not self.kernels.has("dequantize"):
            self._portable = True
            attempt(
                "the portable dequantize kernel", partial(self._adopt, "dequantize", portable=True)
            )

    def tune_matmuls(self, decoder: Decoder) -> None:
        """Call this with the weights loaded: they are what is timed."""
        cases = self._cases
        shapes = decoder.matrices(cases.device)
        if self._has_triton and cases.dtype != torch.float32 and shapes:
            from ayaserver.engine.starting.matmuls import MatmulChoice

            self._choice = MatmulChoice(self.kernels, cases.dtype, cases.device, self._attempt)
            self.kernels.matmuls = self._choice.choose(shapes, self._portable)
        self._report_float8(shapes)

    def refine_matmuls(self, decoder: Decoder, tokens: int, capture: Callable[[], "Work"]) -> None:
        """`capture` gives steps with the present matmuls. The output head is not in them."""
        if self._choice:
            shapes = decoder.matrices(self._cases.device)
            layers = [(each, gated) for each, gated in shapes if each[0] is not decoder.head]
            self._choice.refine(layers, tokens, self._cases.lora_rank, capture)

    def _report_float8(self, shapes: list[tuple[list[Matrix], bool]]) -> None:
        in_float8 = [
            matmul_key(MATMUL_TOKENS + 1, matrices[0], gated) in self.kernels.matmuls
            for matrices, gated in shapes
            if is_float8(matrices[0])
        ]
        self.kernels.multiplies_in_float8 = any(in_float8)
        if any(in_float8):
            log.info(
                "FP8 weights on %s: steps of over %d tokens multiply in FP8, for %d of %d shapes. "
                "The rest has 16-bit activations.",
                *(self._card, FLOAT8_TOKENS, sum(in_float8), len(in_float8)),
            )
        elif in_float8:
            log.info("FP8 weights on %s: activations stay in %s.", self._card, self._plan.dtype)

    def _attempt(self, name: str, work: Callable[[], T], variant: str = "") -> T | None:
        """A failure counts for cards of this kind, and not for others."""
        return self._trials.attempt(name, work, variant=variant, card=self._card)

    def _start_triton(self) -> object:
        from ayaserver.kernels.target import target

        return target(self._cases.device)  # builds Triton's driver, which needs a C compiler

    def _adopt(self, name: str, **options: bool) -> None:
        kernel = partial(getattr(Kernels.triton([name]), name), **options)
        kernels = replace(self.kernels, **{name: kernel})  # type: ignore[arg-type]
        for packing in self._packings if name == "dequantize" else [None]:
            check_kernel(name, kernels, replace(self._cases, packing=packing))
        setattr(self.kernels, name, kernel)


def _checked_blocks(plan: Plan, budget: DeviceBudget) -> int:
    """A cache that gets the same builds as the real one, whose layers share an allocation."""
    if not budget.layers:
        return 0
    blocks = plan.kv_cache_tokens // KV_BLOCK_TOKENS + SPARE_KV_BLOCKS
    block_bytes = KV_BLOCK_TOKENS * budget.kv_bytes_per_token // budget.layers
    return max(blocks, min(blocks * budget.layers, 2 * GIB // block_bytes + 1))
