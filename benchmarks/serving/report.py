"""Print result files as one Markdown report. Where files overlap, the later one's figures count."""

import argparse
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.targets import Figure, model_title, targets
from benchmarks.serving.workloads import WORKLOADS

Row = list[str]


@dataclass(frozen=True)
class Results:
    runs: dict[str, dict]  # each model's last run
    files: int
    entries: dict[str, dict[str, dict]]  # by model, then by contender

    def get(self, figure: Figure) -> float | None:
        value: Any = self.entries
        for key in figure:
            value = (value or {}).get(key)
        return value

    def each(self) -> Iterator[tuple[str, str, dict]]:
        for model, entries in self.entries.items():
            for name in CONTENDERS:
                if name in entries:
                    yield model, name, entries[name]

    def caption(self) -> str:
        places = [f"{model_title(model)}: {_setting(run)}." for model, run in self.runs.items()]
        random = any(entry["random_weights"] for *_, entry in self.each())
        notes = ["Random weights."] * random + [f"Merged from {self.files} runs."] * (
            self.files > 1
        )
        return " ".join(places + notes)


def _setting(run: dict) -> str:
    return f"{run['machine']['device']}, {run['dtype']}"


def load(paths: list[Path]) -> Results:
    entries: dict[str, dict[str, dict]] = {}
    runs: dict[str, dict] = {}
    for run in (json.loads(path.read_bytes()) for path in paths):
        for new in run["entries"]:
            if (before := _setting(runs.get(new["model"], run))) != _setting(run):
                raise SystemExit(f"These results cannot be compared: {before} and {_setting(run)}")
            runs[new["model"]] = run
            old = entries.setdefault(new["model"], {}).get(new["contender"], {})
            old.pop("error", None)
            entry = (
                old | new | {key: old.get(key, {}) | new[key] for key in ("workloads", "startup_s")}
            )
            if (bandwidth := run["machine"].get("copy_bytes_per_s")) and "weights_bytes" in entry:
                entry["limit_tokens_per_s"] = bandwidth / entry["weights_bytes"]
            entries[new["model"]][new["contender"]] = entry
    return Results(runs, len(paths), entries)


def markdown(results: Results) -> str:
    machine = [*results.runs.values()][-1]["machine"]
    facts = [f"{name} {number}" for name, number in machine["versions"].items()]
    for model, run in results.runs.items():
        if bandwidth := run["machine"].get("copy_bytes_per_s"):
            facts.append(f"copy bandwidth {bandwidth / 1e12:.2f} TB/s for {model_title(model)}")
    sections = [
        f"{results.caption()}\n\n{', '.join(facts)}.\n",
        _table("Targets", "Ratio | Measured | Target | Met", _target_rows(results)),
        _table(
            "Speed",
            "Work | Server | Tokens/s | First token (ms) | p99 between tokens (ms) "
            "| Share of bandwidth | Rounds",
            _speed_rows(results),
        ),
        _table(
            "Start-up and memory",
            "Model | Server | Cold (s) | Warm (s) | Caches of another contender (s) "
            "| Weights (GiB) | Planned (GiB) | Peak (GiB)",
            _server_rows(results),
        ),
        _table(
            "Failures",
            "Model | Server | Error",
            (
                [model_title(model), CONTENDERS[name].title, " ".join(entry["error"].split())]
                for model, name, entry in results.each()
                if "error" in entry
            ),
        ),
    ]
    return "\n".join(filter(None, sections))


def _target_rows(results: Results) -> Iterator[Row]:
    for target in targets():
        figure, over = results.get(target.figure), results.get(target.over)
        if figure and over:
            bounds = [f"≥ {target.least:g}"] if target.least else []
            bounds += [f"≤ {target.most:g}"] if math.isfinite(target.most) else []
            met = "yes" if target.least <= figure / over <= target.most else "**no**"
            yield [target.title, f"{figure / over:.3f}", ", ".join(bounds), met]


def _speed_rows(results: Results) -> Iterator[Row]:
    for model in results.entries:
        for work, workload in WORKLOADS.items():
            title = f"{model_title(model)}, {workload.title}"
            for entry_model, name, entry in results.each():
                if entry_model != model or not (figures := entry["workloads"].get(work)):
                    continue
                # Only a lone, short request reads little else than the weights.
                limit = entry.get("limit_tokens_per_s") if work.startswith("one") else None
                yield [
                    title,
                    CONTENDERS[name].title,
                    _number(figures["tokens_per_s"]),
                    _number(figures["first_token_ms"]),
                    _number(figures.get("between_tokens_p99_ms")),
                    f"{figures['tokens_per_s'] / limit:.0%}" if limit else "",
                    str(figures["rounds"]),
                ]
                title = ""


def _server_rows(results: Results) -> Iterator[Row]:
    for model, name, entry in results.each():
        starts = [entry["startup_s"].get(caches) for caches in ("cold", "warm", "shared")]
        sizes = [entry.get(f"{kind}_bytes", 0) / 2**30 for kind in ("weights", "planned", "peak")]
        yield [model_title(model), CONTENDERS[name].title, *map(_number, starts + sizes)]


def _number(value: float | None) -> str:
    return "" if not value else f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _table(heading: str, columns: str, rows: Iterable[Row]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '/') for cell in row)} |\n" for row in rows]
    rule = "|---" * (columns.count("|") + 1)
    return f"### {heading}\n\n| {columns} |\n{rule}|\n{''.join(lines)}" if lines else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    print(markdown(load(parser.parse_args().results)), end="")
