"""Starts the model as `serve` would, and runs the checks that its backend allows."""

import tempfile
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ayaserver import isolated
from ayaserver.backends.choose import choose_backend, create_backend, plan_for_backend
from ayaserver.backends.torch import TorchBackend
from ayaserver.checks import Check
from ayaserver.checks.machine import check_before_serving, this_machine
from ayaserver.errors import GenerationError, RequestError, StartupError
from ayaserver.hardware.detect import detect_in_subprocess
from ayaserver.logs import log, stage
from ayaserver.planning.measured import Setup
from ayaserver.planning.plan import Plan
from ayaserver.planning.speed import Rates
from ayaserver.progress import polled_progress
from ayaserver.settings import Settings
from ayaserver.units import readable
from ayaserver.verifying import accuracy
from ayaserver.verifying.model_files import open_model, read_tokenizer
from ayaserver.verifying.prompts import prompt
from ayaserver.verifying.questions import ExaminedBackend, Facts, Repeats
from ayaserver.verifying.report import Report, without_secrets
from ayaserver.verifying.session import Session
from ayaserver.verifying.timing import describe_speed, measure_speed
from ayaserver.verifying.traffic import check_traffic

# In their order. Traffic compiles what the timings need, and the last two borrow memory.
CHECKS = ("traffic", "speed", "memory", "repeatability", "accuracy")
NOT_ON_VLLM = {
    "memory": "vLLM plans its own memory.",
    "repeatability": "vLLM does not promise identical results.",
    "accuracy": "The plain path cannot reach vLLM's weights.",
}
REPEATED_PROMPT = 1100
CARD_SECONDS = 300
_AFTER_A_FAULT = (
    "Look for a GPU reset in `dmesg`, and verify again with --enforce_eager and --speculation off "
    "to see whether either mends it."
)

_Work = Callable[[], Coroutine[Any, Any, Check]]


async def verify(settings: Settings) -> Report:
    async with verified(settings) as (report, _):
        return report


@asynccontextmanager
async def verified(settings: Settings) -> AsyncIterator[tuple[Report, Session | None]]:
    """The backend still runs inside the block, unless it could not start."""
    report, backend, started = Report(), None, time.monotonic()
    with tempfile.TemporaryDirectory(prefix="ayaserver-") as scratch:
        try:
            try:
                check_before_serving(settings, this_machine())
                settings, checkpoint = open_model(settings, Path(scratch))
                choose_backend(settings, checkpoint)  # for its refusals
                tokenizer, hardware = read_tokenizer(checkpoint), detect_in_subprocess()
                report.cards = hardware.gpus
                plan = plan_for_backend(settings, checkpoint, hardware)
                report.setup, card = Setup.of(settings, checkpoint, plan), _measure_card(plan)
                backend = create_backend(settings, checkpoint)
                if isinstance(backend, TorchBackend):
                    backend = ExaminedBackend(settings, checkpoint)
                capacity = await backend.start()
            except Exception as error:
                report.checks.append(_failed("start", error, settings))
                report.skipped = dict.fromkeys(CHECKS, "The model did not start.")
                session = None
            else:
                report.checks.append(_started(settings, plan, time.monotonic() - started))
                session = Session(settings, checkpoint, plan, tokenizer, backend, capacity)
                await _run_checks(session, card, report)
            yield report, session
        finally:
            if backend:
                await backend.stop()


def _measure_card(plan: Plan) -> Rates:
    """Before the model takes its memory."""
    device = max(plan.local_devices, key=lambda device: device.weights_bytes).name
    try:
        with stage("card"):
            rates: Rates = isolated.ask(
                f"{__package__}.card", device, plan.dtype, answer_type=Rates, seconds=CARD_SECONDS
            )
    except isolated.NoAnswerError as error:
        raise StartupError(
            f"A plain matmul on {device} {error}. Stop whatever else uses the device, and run "
            "`ayaserver doctor`."
        ) from None
    return rates


def _started(settings: Settings, plan: Plan, seconds: float) -> Check:
    weights = "Random weights" if settings.load_format == "dummy" else "The weights"
    where = ", ".join(f"{device.name} ({device.label})" for device in plan.devices)
    detail = f"{weights} were ready in {seconds:.0f} s, with the {plan.backend} backend on {where}."
    return Check("start", True, detail)


def _failed(name: str, error: Exception, settings: Settings) -> Check:
    """Any error ends in a report, since that is when one is needed."""
    if isinstance(error, StartupError):
        detail = str(error)
    elif isinstance(error, GenerationError | RequestError):
        detail = f"{error} {_AFTER_A_FAULT}"
    else:
        log.error("The check %s broke off.", name, exc_info=error)
        detail = f"Unexpected {type(error).__name__}: {error}. Report it, with the log's traceback."
    return Check(name, False, without_secrets(detail, settings))


async def _run_checks(session: Session, card: Rates, report: Report) -> None:
    backend, short = session.backend, session.plan.max_num_batched_tokens

    async def check_speed() -> Check:
        report.speed = await measure_speed(session, card, short)
        return describe_speed(report.speed)

    checks: dict[str, _Work] = {"traffic": partial(check_traffic, session), "speed": check_speed}
    if isinstance(backend, ExaminedBackend):
        facts: Facts = await backend.ask("facts")
        report.left_out, short = facts
        checks["memory"] = partial(_check_memory, session, backend)
        checks["repeatability"] = partial(_check_repeatability, session, backend)
        checks["accuracy"] = partial(accuracy.check_accuracy, session, backend)
    else:
        report.skipped |= NOT_ON_VLLM

    left = list(checks)
    with polled_progress(
        "Verifying",
        len(checks),
        "checks",
        lambda: len(report.checks) - 1,
        lambda: {"now": "".join(left[:1])},
    ):
        while left:
            has_failed = False
            try:
                with stage(left[0]):
                    check = await session.watched(checks[left[0]]())
            except Exception as error:
                check, has_failed = _failed(left[0], error, session.settings), True
            report.checks.append(check)
            del left[0]
            if has_failed:
                report.skipped |= dict.fromkeys(left, f"The engine failed in {check.name}.")
                return


async def _check_memory(session: Session, backend: ExaminedBackend) -> Check:
    peaks: dict[str, int] = await backend.ask("peak_bytes")
    devices = session.plan.devices
    detail = " ".join(
        f"{each.name} needed {readable(peaks[each.name])}, "
        f"of {readable(each.planned_bytes)} planned."
        for each in devices
    )
    if ok := all(peaks[each.name] <= each.planned_bytes for each in devices):
        return Check("memory", ok, detail)
    return Check(
        "memory",
        ok,
        f"{detail} If no other process took memory meanwhile, the plan is wrong here: leave that "
        "much more room with --gpu_memory_utilization, or on a CPU in the pod's limit.",
    )


async def _check_repeatability(session: Session, backend: ExaminedBackend) -> Check:
    room = session.capacity.max_model_len
    length = min(REPEATED_PROMPT, room - 4, session.plan.max_num_batched_tokens)
    found: Repeats = await backend.ask("repeat", prompt(session.tokenizer, "English", length))
    if not found.varying:
        detail = f"{found.steps} steps ran {found.runs:,} times in all, each with the same bits."
        return Check("repeatability", True, detail)
    return Check(
        "repeatability",
        False,
        f"{len(found.varying)} of {found.steps} steps gave other bits when they ran again, such as "
        f"{', '.join(list(dict.fromkeys(found.varying))[:4])} tokens. A kernel has a race, or the "
        f"card is faulty. {accuracy.WAY_OUT}.",
    )
