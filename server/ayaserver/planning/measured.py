"""The part of a report from `ayaserver verify` that `plan --measured` reads."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from ayaserver import textfiles
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.errors import StartupError
from ayaserver.hardware.cards import Gpu
from ayaserver.planning.plan import Plan
from ayaserver.planning.speed import Rates, Speed
from ayaserver.settings import Settings
from ayaserver.settings.fields import FLAGS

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
    max_num_seqs: int = Settings.max_num_seqs
    enforce_eager: bool = False
    auto_step_tokens: bool = True  # only then are steps short beside streams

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
    cards: tuple[Gpu, ...]
    setup: Setup | None
    speed: MeasuredSpeed | None

    def require_same(self, setup: Setup) -> None:
        assert self.setup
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
        report = msgspec.json.decode(textfiles.read_text(Path(name)), type=Measured)
    except OSError as error:
        raise StartupError(f"{name} cannot be read: {error.strerror}. Check --measured.") from None
    except msgspec.DecodeError as error:
        raise StartupError(
            f"{name} is not a report of verify ({error}). {_AGAIN}, and save it without the log."
        ) from None
    if not (report.setup and report.speed):
        raise StartupError(f"{name} has no timings, since verify failed before them. {_AGAIN}.")
    speed = report.speed
    positive = *speed.step_seconds, *speed.step_seconds.values(), *asdict(speed.card).values()
    if (
        not speed.step_seconds
        or min(*positive, speed.kv_cache_tokens, speed.tokens_beside_streams - 1) <= 0
        or min(speed.cached_token_seconds, speed.attention_seconds) < 0
    ):
        raise StartupError(f"{name} has timings that cannot be right. {_AGAIN}.")
    return report
