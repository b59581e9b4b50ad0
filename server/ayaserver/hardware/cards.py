"""What a card is and can do, and the one table of AMD's cards."""

import re
from dataclasses import dataclass, replace

from ayaserver.errors import StartupError
from ayaserver.hardware.host import Host, detect_host
from ayaserver.units import GIB

MAX_NAMED_GPUS = 64


def multiplies_fp8(target: str) -> bool:
    """Whether a card's matrix cores take 8-bit floats."""
    if target.startswith("sm_"):
        return int(target.removeprefix("sm_")) >= 89
    return bool(re.fullmatch(r"gfx(94[2-9a-f]|9[5-9a-f].|1[2-9]..)", target))


@dataclass(frozen=True, kw_only=True)
class Gpu:
    name: str
    target: str  # such as gfx90a or sm_90
    total_bytes: int
    free_bytes: int
    bandwidth: float | None = None  # the maker's figure, in bytes a second
    compute_units: int | None = None

    @property
    def dtypes(self) -> tuple[str, ...]:
        if self.target.startswith("sm_"):
            bfloat16 = int(self.target.removeprefix("sm_")) >= 80
        else:
            bfloat16 = not re.fullmatch(r"gfx(8..|90[0-6c]|10..)", self.target)
        return ("float32", "float16", "bfloat16") if bfloat16 else ("float32", "float16")

    @property
    def has_fp8(self) -> bool:
        return multiplies_fp8(self.target)

    @property
    def drops_denormals(self) -> bool:
        """An MI200's matrix cores read float16 values under 2**-14 as zero."""
        return self.target == "gfx90a"


@dataclass(frozen=True, kw_only=True)
class Hardware:
    gpus: tuple[Gpu, ...]  # cuda:0 first
    host: Host

    @property
    def has_fp8(self) -> bool:
        return bool(self.gpus) and all(gpu.has_fp8 for gpu in self.gpus)


_USUAL_LDS_BYTES = 64 * 1024
_FLOAT32_MATRIX_RATE = 256  # as `Spec.matrix_rate`, and the same for all of these cards


@dataclass(frozen=True)
class Spec:
    """AMD's figures for one device as torch sees it: a card, a die or a partition."""

    name: str
    target: str
    gib: int
    bandwidth: float  # bytes a second
    compute_units: int
    clock: float  # peak, in hertz
    matrix_rate: int  # dense float16 operations of one compute unit in one cycle
    lds_bytes: int = _USUAL_LDS_BYTES  # of one compute unit
    devices: int = 1  # on the card
    is_partition: bool = False

    def partition(self, mode: str, parts: int) -> "Spec":
        return replace(
            self,
            name=f"{self.name} {mode.upper()} partition",
            gib=self.gib // parts,
            bandwidth=self.bandwidth / parts,
            compute_units=self.compute_units // parts,
            is_partition=True,
        )

    def operations_a_second(self, dtype: str) -> float:
        rate = _FLOAT32_MATRIX_RATE if dtype == "float32" else self.matrix_rate
        return self.compute_units * self.clock * rate

    def empty_gpu(self) -> Gpu:
        return Gpu(
            name=self.name,
            target=self.target,
            total_bytes=self.gib * GIB,
            free_bytes=self.gib * GIB,
            bandwidth=self.bandwidth,
            compute_units=self.compute_units,
        )


def _with_partitions(card: Spec, **modes: int) -> dict[str, Spec]:
    key = card.name.lower()
    return {key: card} | {f"{key}-{mode}": card.partition(mode, n) for mode, n in modes.items()}


_EIGHT_DIES = {"dpx": 2, "qpx": 4, "cpx": 8}
SPECS = {
    "mi100": Spec("MI100", "gfx908", 32, 1.2e12, 120, 1.502e9, 1024),
    "mi210": Spec("MI210", "gfx90a", 64, 1.6e12, 104, 1.7e9, 1024),
    "mi250x": Spec("MI250X die", "gfx90a", 64, 1.6e12, 110, 1.7e9, 1024, devices=2),
    **_with_partitions(Spec("MI300X", "gfx942", 192, 5.3e12, 304, 2.1e9, 2048), **_EIGHT_DIES),
    **_with_partitions(Spec("MI325X", "gfx942", 256, 6e12, 304, 2.1e9, 2048), **_EIGHT_DIES),
    **_with_partitions(
        Spec("MI355X", "gfx950", 288, 8e12, 256, 2.4e9, 4096, 160 * 1024), **_EIGHT_DIES
    ),
    "mi300a": Spec("MI300A", "gfx942", 128, 5.3e12, 228, 2.1e9, 2048),
}
# Each card as the devices that torch sees.
CARDS = {key: (spec.empty_gpu(),) * spec.devices for key, spec in SPECS.items()}


def spec_of_target(target: str) -> Spec | None:
    """The first whole card with this instruction set."""
    return next((spec for spec in SPECS.values() if spec.target == target), None)


def lds_bytes(target: str) -> int:
    spec = spec_of_target(target)
    return spec.lds_bytes if spec else _USUAL_LDS_BYTES


def identify(gpu: Gpu) -> Spec | None:
    """A device's entry, if it has one. Memory alone cannot tell an MI300A from half an MI325X."""
    alike = (
        spec
        for spec in SPECS.values()
        if spec.target == gpu.target
        and gpu.compute_units in (None, spec.compute_units)
        # The driver keeps some memory, and an MI300A's host a large share.
        and 0.7 < gpu.total_bytes / (spec.gib * GIB) < 1.05
    )
    return min(alike, key=lambda spec: abs(spec.gib * GIB - gpu.total_bytes), default=None)


def named(spec: str) -> Hardware:
    """Empty cards by name, such as `mi210`, `2xmi210` or `mi210,mi100`, on this host."""
    gpus: tuple[Gpu, ...] = ()
    for part in spec.lower().replace("_", "-").split(","):
        match = re.fullmatch(r"\s*(?:([0-9]{1,9})\s*[x×]\s*)?(\S+)\s*", part)
        if not match or match[2] not in CARDS:
            raise StartupError(
                f"--gpu {spec!r} names no known card. Choose from {', '.join(CARDS)}, "
                "with a count in front for several, as in 2xmi210."
            )
        card, number = CARDS[match[2]], int(match[1] or 1)
        if not 0 < number * len(card) <= MAX_NAMED_GPUS - len(gpus):
            raise StartupError(f"--gpu {spec!r} must name from 1 to {MAX_NAMED_GPUS} GPUs.")
        gpus += card * number
    return Hardware(gpus=gpus, host=detect_host())
