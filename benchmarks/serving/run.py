"""One run of the benchmark: its turns in order, with each part saved as it ends."""

import argparse
import contextlib
import datetime
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.serving import card, processes
from benchmarks.serving.contenders import CONTENDERS, server_of
from benchmarks.serving.models import read_config
from benchmarks.serving.part import Part
from benchmarks.serving.report import part_section
from benchmarks.serving.results import Record, Results, code_digest, recipe
from benchmarks.serving.rounds import Figures, alternate, capacity
from benchmarks.serving.schedule import GIB, Seat, Seats, schedule
from benchmarks.serving.servers import Launcher, Server
from benchmarks.serving.workloads import WORKLOADS, Cell, Traffic, Workload

IMPORTS = {
    "ayaserver": "kserve, transformers.tokenization_utils_tokenizers, triton",
    "vllm": "vllm.entrypoints.cli.serve, vllm.v1.worker.gpu_worker",
}


class Run:
    def __init__(self, options: argparse.Namespace, scratch: Path, results: Results) -> None:
        self._options, self._scratch, self._results = options, scratch, results
        self._began = time.monotonic()
        self._machine, self._code = card.describe(), code_digest()
        self.on_gpu = "copy_bytes_per_s" in self._machine
        self._dtype = options.dtype or ("bfloat16" if self.on_gpu else "float32")
        self._launcher = Launcher(options, scratch, self._machine, self._dtype)
        self._cache: Path = options.cache or scratch / "cache"
        self._imported: set[str] = set()  # programs that have started in this run

    def time(self, parts: list[Part]) -> None:
        """A contender's failure is recorded, so that the others still get their rounds."""
        asked = self._options.memory_gib
        room = self._machine["free_bytes"] - GIB / 2 if asked is None else asked * GIB
        turns = schedule(parts, room, self._dtype)
        for turn in turns:
            names = ", ".join(part.name for part, _ in turn.parts)
            seats = " + ".join(name for _, name in turn.seats)
            self._say(f"to do: {names}, on {seats or 'starts alone'}")
        records = {part.name: self._blank(part) for part in parts}
        first: dict[str, int] = {}
        last = {part.name: index for index, turn in enumerate(turns) for part, _ in turn.parts}
        for index, turn in enumerate(turns):
            for part, _ in turn.parts:
                if first.setdefault(part.name, index) == index:
                    self._time_starts(part, records[part.name])
            errand = self._options.meanwhile if index == 0 else ""
            with self._started(turn.seats, self._cache, errand) as (servers, memory):
                for part, names in turn.parts:
                    here = {name: servers[part.model, server_of(name)] for name in names}
                    self._time_rounds(part, records[part.name], here, index)
                    if len(servers) == 1:  # in company, the peak would not be one server's own
                        _note_solo(records[part.name], here, memory)
                    if index == last[part.name]:
                        self._save(records[part.name])

    def _time_starts(self, part: Part, record: Record) -> None:
        _prime({CONTENDERS[name].program for name in part.startups} - self._imported)
        for name in part.startups:
            self._time_cold_and_warm(part, name, record.entries[name])

    def _time_cold_and_warm(self, part: Part, name: str, entry: dict) -> None:
        # If the run's own cache is still empty, this fills it for the parts that follow.
        used = (self._cache / CONTENDERS[name].engine).exists()
        cache = self._scratch / f"cold-{part.name}-{name}" if used else self._cache
        for caches in ("cold", "warm"):
            with self._started({(part.model, name): 0}, cache) as (servers, _memory):
                [server] = servers.values()
                entry |= server.facts
                if server.error:
                    _note_failure(entry, server, server.error)
                    return
                entry["startup_s"][caches] = server.ready_s

    def _time_rounds(self, part: Part, record: Record, here: dict[str, Server], turn: int) -> None:
        cells = [cell for cell in part.cells if cell[0] in here]
        workloads: dict[str, Workload] = {}
        outcomes: dict[Cell, Figures | Exception] = {}
        for work in dict.fromkeys(work for _, work in cells):
            able = [server for name, server in here.items() if (name, work) in cells]
            try:
                workloads[work] = self._paced(work, record, able)
            except Exception as error:
                outcomes |= {(server.name, work): error for server in able}
        runs = {
            (name, work): partial(here[name].run_round, **CONTENDERS[name].fields)
            for name, work in cells
            if (name, work) not in outcomes
        }
        limits = self._options.repeats, self._options.seconds
        outcomes |= alternate(runs, workloads, read_config(part.model)["vocab_size"], *limits)
        for (name, work), outcome in outcomes.items():
            server, entry = here[name], record.entries[name]
            entry |= server.facts | {"turn": turn}
            if isinstance(outcome, Exception):
                _note_failure(entry, server, outcome)
                self._say(f"{part.name} {name} {work} failed: {entry['error']}")
                continue
            entry["workloads"][work] = outcome
            speed, wait = outcome["tokens_per_s"], outcome["first_token_ms"]
            self._say(f"{part.name} {name} {work}: {speed:,.1f} tokens/s, first in {wait:,.1f} ms")

    def _paced(self, work: str, record: Record, servers: list[Server]) -> Workload:
        """Steady traffic has one rate in a part, set by the first server that started."""
        if not isinstance(traffic := WORKLOADS[work], Traffic):
            return traffic
        if work not in record.paces:
            server = next((server for server in servers if not server.error), servers[0])
            most = capacity(server.run_round, traffic, read_config(server.model)["vocab_size"])
            record.paces[work] = {"rate": traffic.load * most, "contender": server.name}
            self._say(f"{record.name} {server.name} completes {most:.1f} requests a second")
        return replace(traffic, rate=record.paces[work]["rate"])

    @contextlib.contextmanager
    def _started(
        self, seats: Seats, cache: Path, errand: str = ""
    ) -> Iterator[tuple[dict[Seat, Server], card.MemoryWatch]]:
        if not seats:
            yield {}, card.MemoryWatch()
            return
        self._say(f"starting {', '.join(f'{model.name} {name}' for model, name in seats)}")
        self._imported |= {CONTENDERS[name].program for _, name in seats}
        meanwhile = partial(self._run_errand, errand)
        with self._launcher.started(seats, cache, meanwhile) as (servers, memory):
            for server in servers.values():
                if server.error:
                    tail = "\n    ".join(processes.log_tail(server.log)[-5:])
                    self._say(f"{server.name} did not start: {server.error}\n    {tail}")
            held = f", in {memory.peak_bytes / GIB:.1f} GiB" if memory.peak_bytes else ""
            self._say(f"{sum(not server.error for server in servers.values())} ready{held}")
            yield servers, memory

    def _run_errand(self, command: str) -> None:
        if command:
            status = subprocess.run(command, shell=True).returncode
            self._say(f"the command of --meanwhile ended with status {status}")

    def _blank(self, part: Part) -> Record:
        entries = {
            name: {"random_weights": part.model.random, "startup_s": {}, "workloads": {}}
            for name in part.contenders
        }
        return Record(
            name=part.name,
            model=part.model.name,
            machine=self._machine,
            dtype=self._dtype,
            entries=entries,
            recipe=recipe(part, self._options),
            repeats=self._options.repeats,
            code=self._code,
        )

    def _save(self, record: Record) -> None:
        record.ended = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self._results.parts[record.name] = record
        self._results.save(self._options.output)
        self._say(f"{record.name} is saved{', with failures' if record.failed else ''}")
        print(f"\n{part_section(record)}", flush=True)

    def _say(self, news: str) -> None:
        print(f"[{time.monotonic() - self._began:4.0f} s] {news}", flush=True)


def _prime(programs: set[str]) -> None:
    """A first import reads the disk and writes bytecode, which would count against a start."""
    commands = [[sys.executable, "-c", f"import {IMPORTS[name]}"] for name in programs]
    for process in [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]:
        process.wait()


def _note_solo(record: Record, here: dict[str, Server], memory: card.MemoryWatch) -> None:
    memory.sample()
    for name, server in here.items():
        if not server.error:
            record.entries[name]["peak_bytes"] = memory.peak_bytes


def _note_failure(entry: dict, server: Server, error: Exception) -> None:
    entry.setdefault("error", f"{type(error).__name__}: {error}")
    entry["log_tail"] = processes.log_tail(server.log)
