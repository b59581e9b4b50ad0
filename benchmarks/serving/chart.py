"""Results as one chart: ayaserver beside vLLM, each pair from one part."""

import math
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from benchmarks.serving.comparisons import comparisons
from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.results import Results
from benchmarks.serving.trials import BETWEEN_TOKENS_SECONDS, FIRST_TOKEN_SECONDS

LIMITS = f"first token p90 ≤ {FIRST_TOKEN_SECONDS} s, gaps p99 ≤ {BETWEEN_TOKENS_SECONDS} s"
# A workload's title, and what its figures are.
PANELS = {
    "arrivals": ("Wikimedia's request, arriving at random", f"requests/s, {LIMITS}"),
    "one": ("One request", "tokens/s"),
    "wikimedia": ("Wikimedia's request, 32 at once", "tokens/s"),
    "document": ("64 questions about one long document", "tokens/s"),
    "long-answers": ("Long answers, 24 at once", "tokens/s"),
    "articles": ("Articles, 16 at once", "tokens/s"),
    "64": ("Short requests, 64 at once", "tokens/s"),
}
WIDTH_INCHES = 8.4  # about 800 pixels, so that a README shows the text at its true size
ROW_INCHES, TITLE_ROWS = 0.34, 1.5
BARS_FROM, LONGEST_BAR = 0.37, 0.39  # of a column's width
INK, FAINT, OURS, LOSS, THEIRS = "#1f2933", "#5b6775", "#0f766e", "#b45309", "#b4bdc9"


@dataclass(frozen=True)
class Pair:
    label: str
    ours: float
    theirs: float


Panels = dict[str, list[Pair]]  # by workload


def draw(results: Results, path: Path) -> bool:
    """Return whether there was anything to draw."""
    if not (drawable := [record for record in results.records() if _panels(Results.of(record))]):
        return False
    setting = max(drawable, key=lambda record: record.ended).setting  # one kind of card only
    shown = Results.of(*(record for record in drawable if record.setting == setting))
    columns: list[Panels] = [{}, {}]
    for work, pairs in _panels(shown).items():
        min(columns, key=_rows)[work] = pairs
    rows = max(map(_rows, columns))
    size = WIDTH_INCHES, 0.7 + ROW_INCHES * rows
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    for axes, panels in zip(figure.subplots(1, 2), columns, strict=True):
        axes.set(xlim=(0, 1), ylim=(rows, 0))
        axes.set_axis_off()
        _draw_column(axes, panels)
    colors = {"ayaserver": OURS, "ayaserver, where it is slower": LOSS, "vLLM": THEIRS}
    keys = [Patch(color=color, label=name) for name, color in colors.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=3, frameon=False, fontsize=10)
    version = shown.records()[0].machine["versions"].get("vllm", "")
    note = f"{shown.caption()} Longer is better. Ratios are ayaserver ÷ vLLM {version}"
    figure.supxlabel(note.strip() + ".", size=9, color=FAINT)
    # No date and fixed ids, so that the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "ayaserver"}):
        figure.savefig(path, dpi=96, facecolor="white", metadata={"Date": None})
    return True


def _panels(results: Results) -> Panels:
    panels: Panels = {work: [] for work in PANELS}
    for record in results.records():
        for each in comparisons(record):
            ours, peer = CONTENDERS[each.figure[0]], CONTENDERS[each.over[0]]
            if peer.program == "vllm" and (work := each.figure[2]) in panels:
                weights = " vs ".join(dict.fromkeys((ours.weights, peer.weights)))
                label = f"{record.model_title}, {weights}"
                label += "\nwith 8-bit caches" * (ours.kv_cache_dtype != "auto")
                values = (record.get(figure) or 0 for figure in (each.figure, each.over))
                panels[work].append(Pair(label, *values))
    return {work: pairs for work, pairs in panels.items() if pairs}


def _rows(panels: Panels) -> float:
    return sum(TITLE_ROWS + len(pairs) for pairs in panels.values())


def _draw_column(axes: Axes, panels: Panels) -> None:
    row = 0.0
    for work, pairs in panels.items():
        title, unit = PANELS[work]
        axes.text(0, row + 0.8, title, size=10.5, weight="bold", color=INK)
        axes.text(0, row + 1.28, unit, size=8.5, color=FAINT)
        row += TITLE_ROWS
        scale = LONGEST_BAR / max(max(pair.ours, pair.theirs) for pair in pairs)
        for pair in pairs:
            _draw_pair(axes, pair, row + 0.5, scale)
            row += 1


def _draw_pair(axes: Axes, pair: Pair, middle: float, scale: float) -> None:
    ratio = round(pair.ours / pair.theirs, 2)
    color = OURS if ratio >= 1 else LOSS
    axes.text(0, middle, pair.label, size=8.5, color=INK, va="center", linespacing=1)
    axes.text(0.97, middle, f"{ratio:.2f}×", weight="bold", color=color, ha="right", va="center")
    for value, shift, fill in ((pair.ours, -0.19, color), (pair.theirs, 0.19, THEIRS)):
        bar = axes.barh(middle + shift, value * scale, 0.36, left=BARS_FROM, color=fill)
        digits = max(0, 2 - math.floor(math.log10(value)))
        axes.bar_label(bar, [f"{value:,.{digits}f}"], padding=3, size=7.5, color=FAINT)
