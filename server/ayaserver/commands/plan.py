"""`ayaserver plan`: whether a model fits, and what a load needs, from `config.json` alone."""

import json
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from ayaserver.backends.choose import choose_backend, plan_for_backend
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.commands.plan_load import advise
from ayaserver.formats import DENSE
from ayaserver.hardware.cards import Hardware, named
from ayaserver.hardware.detect import detect_in_subprocess
from ayaserver.hardware.host import detect_host
from ayaserver.planning.measured import read_measured
from ayaserver.planning.plan import DeviceBudget, Plan
from ayaserver.planning.report import explain_misfit
from ayaserver.settings import Settings
from ayaserver.units import readable

_EXIT_STATUS = {True: 0, False: 1, None: 3}  # by whether it fits
BAR_WIDTH = 64
# Each part has a character of its own, so a bar also reads without colour; the second is ASCII.
_WEIGHTS, _CACHE, _WORKING, _FREE = ("█#", "blue"), ("▓=", "green"), ("▒+", "yellow"), ("·.", "dim")


def run(settings: Settings) -> int:
    cards = named(settings.gpu) if settings.gpu else None  # a slip fails before a download
    if report := read_measured(settings.measured) if settings.measured else None:
        cards = Hardware(gpus=report.cards, host=detect_host())
    checkpoint = open_checkpoint(settings, need_weights=False)
    choose_backend(settings, checkpoint)  # for its refusals
    cards = cards or detect_in_subprocess()
    plan = plan_for_backend(settings, checkpoint, cards)
    has_load = settings.request_rate and plan.fits
    advice = advise(settings, checkpoint, cards, plan, report) if has_load else None
    if settings.json:
        load = advice.as_json() if advice else {"replicas": None}
        print(json.dumps(_as_json(plan) | load, indent=2))
    else:
        _show(plan, settings.model_id or settings.model_dir)
        if advice:
            print("", *advice.lines(), sep="\n")
    if advice:
        return 0 if advice.sizing else 1
    return _EXIT_STATUS[plan.verdict]


def _as_json(plan: Plan) -> dict[str, object]:
    devices = [asdict(device) | {"planned_bytes": device.planned_bytes} for device in plan.devices]
    verdict = {"fits": plan.verdict, "missing_bytes": plan.missing_bytes}
    sizes = {"weights_bytes": plan.weights_bytes or None, "devices": devices}
    return verdict | asdict(plan) | sizes


def _show(plan: Plan, model: str) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    model = model.encode(console.encoding, "backslashreplace").decode(console.encoding)
    precision = plan.dtype + (
        "" if plan.quantization == DENSE.name else f" with {plan.quantization}"
    )
    console.print(f"{model}: {precision}, {plan.backend} backend", style="bold")
    for device in plan.devices:
        console.print(_device(device, console.options.ascii_only))
    console.print()
    for line in (*plan.notes, *plan.warnings):
        console.print(line)
    if not plan.fits:
        console.print(explain_misfit(plan))
    elif plan.partial:
        verdict = "What is counted fits." if plan.verdict else "Whether it fits is not known."
        console.print(verdict, style="bold")
    else:
        console.print(
            f"It fits, with {plan.kv_cache_tokens:,} tokens of KV cache: "
            f"{plan.kv_cache_tokens / plan.max_model_len:.1f} contexts of {plan.max_model_len:,}.",
            style="bold green",
        )
        speed, in_turns = plan.decode_tokens_per_second, plan.tokens_per_second_in_turns
        if speed and in_turns:
            console.print(
                f"Estimate: one request gets up to {speed:,.0f} tokens/s, or {in_turns:,.0f} if "
                "the card cannot unpack weights while it multiplies."
            )
        elif speed:
            console.print(
                f"Estimate: memory bandwidth allows one request up to {speed:,.0f} tokens/s."
            )


def _device(device: DeviceBudget, ascii_only: bool) -> Text:
    working = {
        "activations": device.activations_bytes,
        "graphs": device.graphs_bytes,
        "runtime": device.runtime_bytes,
    }
    parts = [
        (_WEIGHTS, {"weights": device.weights_bytes}),
        (_CACHE, {"KV cache": device.kv_cache_bytes}),
        (_WORKING, working),
    ]
    scale = BAR_WIDTH / max(device.total_bytes, device.planned_bytes)
    bar, legend, drawn = Text(), Text(), 0
    for (marks, colour), sizes in parts:
        drawn += sum(sizes.values())
        bar.append(marks[ascii_only] * (round(drawn * scale) - len(bar)), colour)
        if label := ", ".join(f"{name} {readable(size)}" for name, size in sizes.items() if size):
            legend.append(Text.assemble("\n  ", (marks[ascii_only], colour), f" {label}"))
    bar.append(_FREE[0][ascii_only] * (BAR_WIDTH - len(bar)), _FREE[1])
    limit = round(device.budget_bytes * scale)
    bar.stylize("red", limit, round(drawn * scale))

    layers = f", {device.layers} layers" if device.layers else ""
    title = (
        f"\n{device.name}: {device.label}{layers}. Planned {readable(device.planned_bytes)}, "
        f"budget {readable(device.budget_bytes)} (|) of {readable(device.total_bytes)}\n"
    )
    return Text.assemble(title, "  [", bar[:limit], "|", bar[limit:], "]", legend)
