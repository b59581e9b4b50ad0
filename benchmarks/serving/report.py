"""Results as Markdown: a table for each part, in which each figure stands once."""

import math
from collections.abc import Iterable, Iterator

from benchmarks.serving.comparisons import Comparison, comparisons
from benchmarks.serving.contenders import CONTENDERS, server_of
from benchmarks.serving.parts import PARTS
from benchmarks.serving.results import Record, Results
from benchmarks.serving.workloads import WORKLOADS

Row = list[str]
Column = tuple[str, ...]  # a figure without its contender

UNITS = {"tokens_per_s": "Tokens/s", "requests_per_s": "Requests/s"}
STARTS = {"cold": "With empty caches", "warm": "With compiled kernels kept"}
TRIALS = "Server | Requests/s | First token, p90 (ms) | Between tokens, p99 (ms) | Passed"
LEGEND = (
    "In brackets is a ratio's target, and a ratio in bold misses it. Of vLLM's step sizes, the "
    "faster counts. † marks servers that took turns on the card."
)


def markdown(results: Results) -> str:
    records = results.records()
    sections = [f"{results.caption()} {LEGEND}\n", *map(part_section, records)]
    for heading, columns, rows in (
        ("Missed targets", "Part | Ratio | Of", _miss_rows),
        ("Failures", "Part | Server | Error", _failure_rows),
        ("Parts", "Part | Card | Rounds | Spread | Source | Ended", _part_rows),
    ):
        table = _table(columns.split(" | "), (row for r in records for row in rows(r)))
        sections.append(table and f"### {heading}\n\n{table}")
    versions = {f"{n} {v}": 0 for record in records for n, v in record.machine["versions"].items()}
    sections.append(", ".join(versions) + ".\n" if versions else "")
    return "\n".join(filter(None, sections))


def part_section(record: Record) -> str:
    part = PARTS[record.name]
    columns = list(dict.fromkeys(figure[1:] for figure in part.figures))
    rows = {
        CONTENDERS[name].title: {column: _number(record.get((name, *column))) for column in columns}
        for name in part.contenders
    }
    for each in comparisons(record):
        rows.setdefault(_label(each), {})[each.figure[1:]] = _verdict(each)
    body = ([label, *(cells.get(c, "") for c in columns)] for label, cells in rows.items())
    blocks = (
        f"### {record.model_title}, {part.title}\n",
        _table([UNITS.get(columns[0][-1], "Seconds"), *map(_heading, columns)], body, numbers=True),
        _latencies(record, columns),
        _table([*TRIALS.split(" | "), "Client's lag, p99 (ms)"], _trial_rows(record), numbers=True),
    )
    return "\n".join(filter(None, blocks))


def _latencies(record: Record, columns: list[Column]) -> str:
    def cell(name: str, column: Column) -> str:
        measures = ("first_token_ms", "between_tokens_p99_ms")
        both = [record.get((name, *column[:-1], measure)) for measure in measures]
        return "; ".join(map(_number, both)) if all(both) else ""

    rows = ([CONTENDERS[n].title, *(cell(n, column) for column in columns)] for n in record.entries)
    corner = "First token, median; between tokens, p99 (ms)"
    return _table([corner, *map(_heading, columns)], rows, numbers=True)


def _trial_rows(record: Record) -> Iterator[Row]:
    for name, entry in record.entries.items():
        for trial in (t for cell in entry["workloads"].values() for t in cell.get("trials", ())):
            wait = "≥ " * trial["stopped_early"] + _number(trial["first_token_p90_ms"])
            figures = f"{trial['rate']:.2f}", wait, _number(trial["between_tokens_p99_ms"])
            verdict = "yes" if trial["passed"] else "no"
            yield [CONTENDERS[name].title, *figures, verdict, _number(trial["client_lag_p99_ms"])]


def _label(each: Comparison) -> str:
    (name, *keys), (peer, *peer_keys) = each.figure, each.over
    if name == peer:
        other = "itself on plain work"
    else:
        other = CONTENDERS[server_of(peer)].title + " on plain work" * (keys != peer_keys)
    return f"{CONTENDERS[name].title} ÷ {other}{'' if each.alternated else ' †'}"


def _verdict(each: Comparison) -> str:
    least, most = each.least, each.most
    bounds = [f"≥ {least:g}"] * bool(least) + [f"≤ {most:g}"] * math.isfinite(most)
    # A miss must not round to its target.
    close = not each.met and round(each.value, 2) in (least, most)
    value = f"{each.value:.{3 if close else 2}f}"
    return (value if each.met else f"**{value}**") + (f" ({', '.join(bounds)})" if bounds else "")


def _heading(column: Column) -> str:
    text = STARTS.get(column[-1]) or WORKLOADS[column[1]].title
    return text[0].upper() + text[1:]


def _miss_rows(record: Record) -> Iterator[Row]:
    for each in comparisons(record):
        if not each.met:
            yield [record.name, _label(each), _heading(each.figure[1:])]


def _failure_rows(record: Record) -> Iterator[Row]:
    for name, entry in record.entries.items():
        if "error" in entry:
            yield [record.name, CONTENDERS[name].title, " ".join(entry["error"].split())]


def _part_rows(record: Record) -> Iterator[Row]:
    cells = [c for e in record.entries.values() for c in e["workloads"].values() if "rounds" in c]
    counts = sorted(cell["rounds"] for cell in cells)
    rounds = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    spread = max((cell["spread"] for cell in cells), default=0)
    figures = rounds, f"{spread:.1%}" * bool(spread)
    yield [record.name, record.setting, *figures, record.code, record.ended]


def _number(value: float | None) -> str:
    return "" if not value else f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _table(columns: Row, rows: Iterable[Row], numbers: bool = False) -> str:
    def line(cells: Row) -> str:
        return f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |\n"

    rule = "|---" + ("|--:" if numbers else "|---") * (len(columns) - 1)
    body = "".join(line(row) for row in rows if any(row[1:]))
    return body and f"{line(columns)}{rule}|\n{body}"
