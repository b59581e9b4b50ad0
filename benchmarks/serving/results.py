"""A results folder: one record for each part, which is replaced whole or not at all."""

import argparse
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.part import Figure, Part
from benchmarks.serving.parts import PARTS
from benchmarks.serving.workloads import WORKLOADS

FILE = "results.json"


@dataclass
class Record:
    """One part as it ran. Only figures of one record are ever divided by each other."""

    name: str
    model: str
    machine: dict
    dtype: str
    random_weights: bool
    entries: dict[str, dict] = field(default_factory=dict)  # by contender
    recipe: str = ""
    repeats: int = 0
    code: str = ""
    ended: str = ""

    @property
    def failed(self) -> bool:
        return any("error" in entry for entry in self.entries.values())

    @property
    def setting(self) -> str:
        return f"{self.machine['device']}, {self.dtype}"

    @property
    def model_title(self) -> str:
        return {"8b": "8B", "32b": "32B", "smollm2": "SmolLM2"}.get(self.model, self.model)

    def get(self, figure: Figure) -> float | None:
        name, *keys = figure
        value: Any = self.entries.get(name)
        for key in keys:
            value = (value or {}).get(key)
        return value


@dataclass
class Results:
    parts: dict[str, Record] = field(default_factory=dict)

    @classmethod
    def of(cls, *records: Record) -> "Results":
        return cls({record.name: record for record in records})

    def records(self) -> list[Record]:
        """In the table's order, whatever the order in which they ran."""
        return [self.parts[name] for name in PARTS if name in self.parts]

    def finished(self, part: Part, options: argparse.Namespace) -> bool:
        record = self.parts.get(part.name)
        if not record or record.failed:
            return False
        return record.recipe == recipe(part, options) and record.repeats >= options.repeats

    def caption(self) -> str:
        records = self.records()
        notes = list(dict.fromkeys(f"{record.setting}." for record in records))
        if any(record.random_weights for record in records):
            notes.append("Random weights.")
        return " ".join(notes)

    def save(self, folder: Path) -> None:
        draft = folder / f"{FILE}.draft"
        with draft.open("w") as file:
            file.write(json.dumps(asdict(self), indent=1) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / FILE)


def load(paths: Iterable[Path]) -> Results:
    """Merge results folders or files. Of two records of a part, the newer counts, unless it failed
    and the older did not."""
    results = Results()
    for path in (path / FILE if path.is_dir() else path for path in paths):
        try:
            for name, facts in json.loads(path.read_bytes())["parts"].items():
                both = Record(**facts), results.parts.get(name)
                results.parts[name] = max(filter(None, both), key=lambda r: (not r.failed, r.ended))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SystemExit(f"{path} cannot be read as benchmark results: {error!r}") from error
    return results


def recipe(part: Part, options: argparse.Namespace) -> str:
    """A digest of what a part times. Its targets can change without making its figures stale."""
    cells = [(CONTENDERS[name], WORKLOADS[work]) for name, work in part.cells]
    flags = options.dtype, options.server_args, options.vllm_args
    facts = part.model.name, cells, part.startups, flags
    return _digest(repr(facts).encode())


def code_digest() -> str:
    """Of the server's source, since a checkout that was carried elsewhere may have no git."""
    spec = find_spec("ayaserver")
    files = sorted(Path(spec.origin).parent.rglob("*.py")) if spec and spec.origin else []
    return _digest(b"".join(path.read_bytes() for path in files))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]
