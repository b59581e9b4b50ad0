"""Results as Markdown: a table for each part, in which each figure stands once."""

import math
from collections.abc import Iterable, Iterator

from benchmarks.serving.comparisons import Comparison, comparisons, part_of
from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.part import Figure
from benchmarks.serving.results import Record, Results
from benchmarks.serving.workloads import WORKLOADS, Traffic

Row = list[str]
Column = tuple[str, ...]  # a figure without its contender

MEASURES = {
    "decode_tokens_per_s": "tokens/s of decoding",
    "first_token_ms": "first token, median (ms)",
    "first_token_p99_ms": "first token, p99 (ms)",
    "between_tokens_p99_ms": "between tokens, p99 (ms)",
    "request_ms": "whole request, median (ms)",
    "cold": "with empty caches (s)",
    "warm": "with compiled kernels kept (s)",
}
LEGEND = (
    "In brackets is a ratio's target, and a ratio in bold misses it. † marks servers that took "
    "turns on the card; the others were timed in alternating rounds."
)


def markdown(results: Results) -> str:
    records = results.records()
    sections = [f"{results.caption()} {LEGEND}\n", *map(part_section, records)]
    for heading, columns, rows in (
        ("Memory", "Model | Server | Planned (GiB) | Peak (GiB) | Ratio", _memory_rows),
        ("Missed targets", "Part | Ratio | Of", _miss_rows),
        ("Failures", "Part | Server | Error", _failure_rows),
        ("Parts", "Part | Card | Copies (TB/s) | Rounds | Spread | Source | Ended", _part_rows),
    ):
        table = _table(columns.split(" | "), (row for r in records for row in rows(r)))
        sections.append(table and f"### {heading}\n\n{table}")
    versions = {f"{n} {v}": 0 for record in records for n, v in record.machine["versions"].items()}
    sections.append(", ".join(versions) + ".\n" if versions else "")
    return "\n".join(filter(None, sections))


def part_section(record: Record) -> str:
    part = part_of(record)
    found = [each for each in comparisons(record) if not _of_memory(each)]
    measured = [f for f in part.figures if f[1] in ("workloads", "startup_s") and record.get(f)]
    columns = list(dict.fromkeys(figure[1:] for figure in measured))
    if not columns:
        return ""
    names = list(dict.fromkeys(figure[0] for figure in measured))
    rows = {_title(name): {c: _number(record.get((name, *c))) for c in columns} for name in names}
    for each in found:
        rows.setdefault(_label(each), {})[each.figure[1:]] = _verdict(each)
    corner = "Tokens/s" if any(column[-1] == "tokens_per_s" for column in columns) else ""
    body = (
        [label, *(cells.get(column, "") for column in columns)] for label, cells in rows.items()
    )
    blocks = [f"### {record.model_title}, {part.title}\n", *_paces(record)]
    blocks.append(_table([corner, *map(_heading, columns)], body, numbers=True))
    if part.headline:
        blocks.append(_latencies(record, names, columns))
    return "\n".join(blocks)


def _latencies(record: Record, names: list[str], columns: list[Column]) -> str:
    def cell(name: str, work: str) -> str:
        measures = ("first_token_ms", "between_tokens_p99_ms")
        both = [record.get((name, "workloads", work, measure)) for measure in measures]
        return "; ".join(map(_number, both)) if all(both) else ""

    greedy = [column for column in columns if not WORKLOADS[column[1]].sampled]
    rows = ([_title(name), *(cell(name, column[1]) for column in greedy)] for name in names)
    corner = "First token, median; between tokens, p99 (ms)"
    return _table([corner, *map(_heading, greedy)], rows, numbers=True)


def _paces(record: Record) -> Iterator[str]:
    for work, pace in record.paces.items():
        if isinstance(traffic := WORKLOADS.get(work), Traffic):
            yield (
                f"{traffic.requests} requests a round arrive at random, {pace['rate']:.1f} a "
                f"second: {traffic.load:.0%} of what {_title(pace['contender'])} completes when "
                "saturated. For these times, less is better.\n"
            )


def _label(each: Comparison) -> str:
    (name, *keys), (peer, *peer_keys) = each.figure, each.over
    if peer_keys == ["limit_tokens_per_s"]:
        other = "the bandwidth limit"
    elif name == peer:
        other = "itself on plain work"
    elif keys != peer_keys:
        other = f"{_title(peer)} on plain work"
    else:
        other = "the faster vLLM" if each.best_of_several else _title(peer)
    return f"{_title(name)} ÷ {other}{'' if each.alternated else ' †'}"


def _verdict(each: Comparison) -> str:
    least, most = each.least, each.most
    bounds = [f"≥ {least:g}"] * bool(least) + [f"≤ {most:g}"] * math.isfinite(most)
    # A miss must not round to its target.
    close = not each.met and round(each.value, 2) in (least, most)
    value = f"{each.value:.{3 if close else 2}f}"
    return (value if each.met else f"**{value}**") + (f" ({', '.join(bounds)})" if bounds else "")


def _heading(column: Column) -> str:
    words = [MEASURES.get(column[-1])]
    if column[0] == "workloads" and not (words[0] and column[1] == "steady"):
        words.insert(0, WORKLOADS[column[1]].title)
    text = ": ".join(filter(None, words))
    return text[0].upper() + text[1:]


def _of_memory(each: Comparison) -> bool:
    return each.over[1] == "peak_bytes"


def _memory_rows(record: Record) -> Iterator[Row]:
    def gib(figure: Figure) -> str:
        return f"{(record.get(figure) or 0) / 2**30:.1f}"

    for each in filter(_of_memory, comparisons(record)):
        name = _title(each.figure[0])
        yield [record.model_title, name, gib(each.figure), gib(each.over), _verdict(each)]


def _miss_rows(record: Record) -> Iterator[Row]:
    for each in comparisons(record):
        if not each.met and _of_memory(each):
            yield [record.name, f"{_title(each.figure[0])}: planned ÷ peak", "Memory"]
        elif not each.met:
            yield [record.name, _label(each), _heading(each.figure[1:])]


def _failure_rows(record: Record) -> Iterator[Row]:
    for name, entry in record.entries.items():
        if "error" in entry:
            yield [record.name, _title(name), " ".join(entry["error"].split())]


def _part_rows(record: Record) -> Iterator[Row]:
    bandwidth = record.machine.get("copy_bytes_per_s")
    cells = [cell for entry in record.entries.values() for cell in entry["workloads"].values()]
    counts = sorted(cell["rounds"] for cell in cells)
    rounds = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    # Steady traffic's rounds differ by design.
    spread = 0 if record.paces else max((cell["spread"] for cell in cells), default=0)
    figures = f"{bandwidth / 1e12:.2f}" if bandwidth else "", rounds, f"{spread:.1%}" * bool(spread)
    yield [record.name, record.setting, *figures, record.code, record.ended]


def _title(name: str) -> str:
    """Results may come from a checkout with other contenders."""
    return CONTENDERS[name].title if name in CONTENDERS else name


def _number(value: float | None) -> str:
    return "" if not value else f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _table(columns: Row, rows: Iterable[Row], numbers: bool = False) -> str:
    def line(cells: Row) -> str:
        return f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |\n"

    rule = "|---" + ("|--:" if numbers else "|---") * (len(columns) - 1)
    body = "".join(map(line, rows))
    return body and f"{line(columns)}{rule}|\n{body}"
