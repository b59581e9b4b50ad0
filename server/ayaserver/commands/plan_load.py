"""The part of `ayaserver plan` that sizes a deployment for a load."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from ayaserver import formats
from ayaserver.backends.vllm import rules
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.errors import StartupError
from ayaserver.hardware.cards import Hardware, identify
from ayaserver.planning import sizing
from ayaserver.planning.measured import Measured, Setup
from ayaserver.planning.plan import Plan
from ayaserver.planning.planner import plan_memory
from ayaserver.planning.simulation import Load, Replica
from ayaserver.planning.sizing import Sizing
from ayaserver.planning.speed import Rates, estimate_speed
from ayaserver.planning.unpacking import with_unpacking
from ayaserver.settings import Settings

# Without --first_token_seconds, it may take this many times as long as on an idle replica.
USUAL_SLOWDOWN, USUAL_SECONDS = 4, 1.0


class Alternative(NamedTuple):
    flags: tuple[str, ...]
    replicas: int


@dataclass(frozen=True, kw_only=True)
class Advice:
    request_rate: float
    load: Load
    first_token_seconds: float
    lone_seconds: float
    is_measured: bool
    sizing: Sizing | None  # None if the first token cannot be in time
    alternatives: tuple[Alternative, ...]

    def as_json(self) -> dict[str, object]:
        found = self.sizing
        return {
            "replicas": found and found.replicas,
            "load": {
                "request_rate": self.request_rate,
                **asdict(self.load),
                "first_token_seconds": self.first_token_seconds,
                "lone_first_token_seconds": self.lone_seconds,
                "measured": self.is_measured,
                "sizing": found and asdict(found),
                "fewer_replicas": [each._asdict() for each in self.alternatives],
            },
        }

    def lines(self) -> Iterator[str]:
        load, found = self.load, self.sizing
        shared = f", of which {load.shared_tokens:,} are shared," if load.shared_tokens else ""
        yield (
            f"The load is {self.request_rate:g} requests a second, of {load.input_tokens:,} tokens "
            f"in{shared} and {load.output_tokens:,} out. Nine in ten must get their first token "
            f"in {self.first_token_seconds:.3g} s."
        )
        if found:
            yield from _describe(found)
        else:
            yield (
                "No number of replicas is that quick: a lone request's first token takes "
                f"{self.lone_seconds:.3g} s. Raise --first_token_seconds, or take a faster card."
            )
        if self.alternatives:
            yield f"By estimate, these {'need fewer' if found else 'are quick enough'}:"
        for flags, replicas in self.alternatives:
            yield f"  {' '.join(flags)}  ({_replicas(replicas)})"
        if self.is_measured:
            yield "The step times are those that `ayaserver verify` measured."
        else:
            yield (
                "These are estimates from the maker's figures. For this node's own, pass the "
                "report of `ayaserver verify --json` as --measured."
            )


def _describe(found: Sizing) -> Iterator[str]:
    yield (
        f"It needs {_replicas(found.replicas)}. One takes up to {found.highest_rate:.3g} requests "
        f"a second, bound by {found.bound_by}, and is given at most {sizing.HEADROOM:.0%} of that."
    )
    later = f", and each further one {1e3 * found.token_seconds:.0f} ms" * bool(found.token_seconds)
    yield f"The first token then takes {found.first_token_seconds:.2f} s at p90{later}."
    yield (
        f"For the chart: scaling: {{minReplicas: {found.replicas}, "
        f"targetOpenRequests: {found.target_open_requests}}}"
    )


def _replicas(count: int) -> str:
    return f"{count:,} replica{'s' * (count != 1)}"


def advise(
    settings: Settings, checkpoint: Checkpoint, cards: Hardware, plan: Plan, report: Measured | None
) -> Advice:
    """For a plan that fits."""
    rate, load = settings.request_rate, _load(settings, plan)
    assert rate
    if report:
        report.require_same(Setup.of(settings, checkpoint, plan))
    card = report.speed.card if report else _rates(cards, plan)

    def estimated(flags: Settings, plan: Plan) -> Replica | None:
        if not (checkpoint.architecture and card and plan.kv_cache_tokens):
            return None
        speed = estimate_speed(
            plan,
            checkpoint.architecture,
            card,
            has_fp8=cards.has_fp8,
            width=flags.tensor_parallel_size,
            short_steps=plan.backend == "torch" and not flags.max_num_batched_tokens,
        )
        return sizing.replica_of(plan, speed, plan.kv_cache_tokens, flags.enable_prefix_caching)

    replica = estimate = estimated(settings, plan)
    if report:
        cache = plan.kv_cache_tokens or report.speed.kv_cache_tokens
        replica = sizing.replica_of(plan, report.speed, cache, settings.enable_prefix_caching)
    if not replica:
        raise StartupError(
            "The speed of this model on this device cannot be estimated. Name a card with --gpu, "
            "or pass the report of `ayaserver verify --json` as --measured."
        )
    lone = sizing.lone_seconds(replica, load)
    usual = max(USUAL_SLOWDOWN * lone, USUAL_SECONDS)
    seconds = settings.first_token_seconds or usual
    found = sizing.size(replica, load, rate, seconds)

    alternatives = []
    if estimate and cards.gpus and not (found and found.replicas == 1):
        # The estimates tell how formats differ, and any measurement how fast this one is.
        # Near a lone request's time, a small error in either would multiply a rate.
        own = sizing.highest_rate(estimate, load, usual) if report else 0
        correction = sizing.highest_rate(replica, load, usual) / own if own else 1
        for flags, changed, other in _other_formats(settings, checkpoint, cards, plan):
            theirs = estimated(changed, other)
            if highest := theirs and correction * sizing.highest_rate(theirs, load, seconds):
                alternatives.append(Alternative(flags, sizing.replicas_for(rate, highest)))
    return Advice(
        request_rate=rate,
        load=load,
        first_token_seconds=seconds,
        lone_seconds=lone,
        is_measured=bool(report),
        sizing=found,
        alternatives=_worthwhile(alternatives, found),
    )


def _load(settings: Settings, plan: Plan) -> Load:
    assert settings.input_tokens and settings.output_tokens
    if (length := settings.input_tokens + settings.output_tokens) > plan.max_model_len:
        raise StartupError(
            f"--input_tokens and --output_tokens make {length:,}, which is more than the context "
            f"of {plan.max_model_len:,} tokens. Lower them, or raise --max_model_len."
        )
    return Load(
        input_tokens=settings.input_tokens,
        output_tokens=settings.output_tokens,
        shared_tokens=settings.shared_tokens,
    )


def _rates(cards: Hardware, plan: Plan) -> Rates | None:
    """Of the slowest card in use, by the table."""
    specs = {f"cuda:{index}": identify(gpu) for index, gpu in enumerate(cards.gpus)}
    used = [specs.get(each.name) for each in plan.local_devices]
    known = [spec for spec in used if spec]
    if len(known) < len(used):
        return None
    return Rates(
        bandwidth=min(spec.bandwidth for spec in known),
        matrix_rate=min(spec.operations_a_second(plan.dtype) for spec in known),
    )


def _other_formats(
    settings: Settings, checkpoint: Checkpoint, cards: Hardware, plan: Plan
) -> Iterator[tuple[tuple[str, ...], Settings, Plan]]:
    """Of the weights and of the cache, where they fit with the same backend and context."""
    weights: list[dict[str, str]] = [{}]
    if not checkpoint.is_quantized:
        made = [name for name, each in formats.FORMATS.items() if plan.backend in each.made_by]
        names = dict.fromkeys((formats.DENSE.name, *made))
        weights += [{"quantization": name} for name in names if name != plan.quantization]
    caches: list[dict[str, str]] = [{}]
    if settings.kv_cache_dtype == "auto":
        caches.append({"kv_cache_dtype": "int8" if plan.backend == "torch" else "fp8"})
    for changes in [each | cache for cache in caches for each in weights][1:]:
        changed = replace(settings, **changes)  # type: ignore[arg-type]
        if plan.backend == "vllm" and rules.problem(changed, checkpoint, cards.gpus):
            continue
        if (other := plan_memory(changed, checkpoint, cards, plan.backend)).fits:
            flags = tuple(word for name, value in changes.items() for word in (f"--{name}", value))
            yield flags, changed, with_unpacking(other, checkpoint, cards)


def _worthwhile(alternatives: list[Alternative], found: Sizing | None) -> tuple[Alternative, ...]:
    """Those that need fewer replicas, and fewer than a part of their flags would."""

    def is_best(one: Alternative) -> bool:
        parts = (each for each in alternatives if set(each.flags) < set(one.flags))
        return all(one.replicas < part.replicas for part in parts)

    fewer = (each for each in alternatives if not found or each.replicas < found.replicas)
    return tuple(sorted(filter(is_best, fewer), key=lambda each: each.replicas))
