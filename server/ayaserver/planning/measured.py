"""The part of a report from `ayaserver verify` that `plan --measured` reads."""

import re
from dataclasses import asdict, astuple, dataclass, replace
from importlib import metadata
from pathlib import Path

import msgspec

from ayaserver import textfiles
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.errors import StartupError
from ayaserver.hardware.cards import MAX_NAMED_GPUS, Gpu
from ayaserver.logs import log
from ayaserver.planning.plan import Plan
from ayaserver.planning.speed import Rates, Speed
from ayaserver.settings import Settings
from ayaserver.settings.fields import FLAGS
from ayaserver.units import MIB

_AGAIN = "Make one with `ayaserver verify --json`, and the same flags"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a step's time depends on, beside the cards. It has no name or path."""

    family: str
    layers: int | None
    hidden_size: int | None
    backend: str
    dtype: str
    quantization: str
    kv_cache_dtype: str
    max_num_batched_tokens: int
    tensor_parallel_size: int
    pipeline_parallel_size: int
    max_num_seqs: int
    enforce_eager: bool
    auto_step_tokens: bool  # only then are steps short beside streams

    @classmethod
    def of(cls, settings: Settings, checkpoint: Checkpoint, plan: Plan) -> "Setup":
        model = checkpoint.architecture
        return cls(
            family=checkpoint.family,
            layers=model.layers if model else None,
            hidden_size=model.hidden_size if model else None,
            backend=plan.backend,
            dtype=plan.dtype,
            quantization=plan.quantization,
            kv_cache_dtype=settings.kv_cache_dtype,
            max_num_batched_tokens=plan.max_num_batched_tokens,
            tensor_parallel_size=settings.tensor_parallel_size,
            pipeline_parallel_size=settings.pipeline_parallel_size,
            max_num_seqs=plan.max_num_seqs,
            enforce_eager=settings.enforce_eager,
            auto_step_tokens=not settings.max_num_batched_tokens,
        )

    def as_typed(self) -> dict[str, str]:
        """Each value as a user would give it, by its flag if it has one."""
        values = asdict(self)
        if values.pop("auto_step_tokens"):
            values["max_num_batched_tokens"] = f"auto ({self.max_num_batched_tokens})"
        return {"--" * (name in FLAGS) + name: str(each).lower() for name, each in values.items()}


@dataclass(frozen=True, kw_only=True)
class MeasuredSpeed(Speed):
    card: Rates
    kv_cache_tokens: int
    decode_tokens_per_second: float  # for one request
    prefill_tokens_per_second: float
    bandwidth_share: float | None  # None for a family whose shapes only vLLM knows
    matrix_share: float | None


@dataclass(frozen=True, kw_only=True)
class Measured:
    ok: bool
    version: str
    cards: tuple[Gpu, ...]
    setup: Setup
    speed: MeasuredSpeed

    def require_same(self, setup: Setup) -> None:
        theirs = self.setup.as_typed()
        # Smaller batches were timed too.
        setup = replace(setup, max_num_seqs=max(setup.max_num_seqs, self.setup.max_num_seqs))
        if other := [
            f"{name} {theirs[name]} and not {ours}"
            for name, ours in setup.as_typed().items()
            if theirs[name] != ours
        ]:
            raise StartupError(
                f"The report in --measured was made with {'; '.join(other)}. Give plan the model "
                "and flags that verify had, or run verify again with these."
            )


def read_measured(name: str) -> Measured:
    try:
        fields = msgspec.json.decode(textfiles.read_text(Path(name)), type=dict)
        if fields.get("speed", {}) is None:
            raise StartupError(f"{name} has no timings, since verify failed before them. {_AGAIN}.")
        report = msgspec.convert(fields, Measured, str_keys=True)
    except OSError as error:
        raise StartupError(f"{name} cannot be read: {error.strerror}. Check --measured.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise StartupError(
            f"{name} is not a report of verify ({error}). {_AGAIN}, and save it without the log."
        ) from None
    if len(report.cards) > MAX_NAMED_GPUS or not all(map(_is_possible_card, report.cards)):
        raise StartupError(f"{name} has cards whose target or sizes cannot be right. {_AGAIN}.")
    if not _is_possible_speed(report.speed):
        raise StartupError(f"{name} has timings that cannot be right. {_AGAIN}.")
    if not report.ok:
        log.warning("The node in --measured failed a check, so its timings may mislead.")
    if report.version != (ours := metadata.version("ayaserver")):
        log.warning(
            "The report in --measured is from version %r, and this is %s, whose steps may take "
            "other times. %s.",
            report.version,
            ours,
            _AGAIN,
        )
    return report


def _is_possible_card(gpu: Gpu) -> bool:
    return (
        bool(re.fullmatch(r"gfx[0-9a-f]+|sm_[0-9]{2,3}", gpu.target))
        and 0 <= gpu.free_bytes <= gpu.total_bytes
        and MIB <= gpu.total_bytes < 2**50
        and (gpu.bandwidth is None or gpu.bandwidth >= 1)
    )


def _is_possible_speed(speed: MeasuredSpeed) -> bool:
    counts = *speed.step_seconds, speed.kv_cache_tokens, speed.tokens_beside_streams - 1
    return (
        bool(speed.step_seconds)
        and all(1 <= count < 2**40 for count in counts)
        and all(1e-9 < seconds < 1e9 for seconds in speed.step_seconds.values())
        and all(0 <= each < 1e9 for each in (speed.cached_token_seconds, speed.attention_seconds))
        and all(1 <= rate < 1e24 for rate in astuple(speed.card))
    )
