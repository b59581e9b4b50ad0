"""One run of the benchmark: its turns in order, with each part saved as it ends."""

import argparse
import datetime
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.serving import card, processes
from benchmarks.serving.contenders import CONTENDERS, server_of
from benchmarks.serving.models import read_config
from benchmarks.serving.part import Part
from benchmarks.serving.report import part_section
from benchmarks.serving.results import Record, Results, code_digest, recipe
from benchmarks.serving.rounds import Round, alternate, summarize
from benchmarks.serving.schedule import GIB, Seats, Turn, schedule
from benchmarks.serving.search import Search
from benchmarks.serving.servers import Server, Servers
from benchmarks.serving.trials import Referee, Trial
from benchmarks.serving.workloads import WORKLOADS, Cell, RandomArrivals

SPARE_BYTES = 3 * GIB  # for what the estimates of memory miss
HANG_UP_SECONDS = 0.5  # for a server to drop what a trial has left
IMPORTS = {
    "ayaserver": "kserve, transformers.tokenization_utils_tokenizers, triton",
    "vllm": "vllm.entrypoints.cli.serve, vllm.v1.worker.gpu_worker",
}


class Run:
    def __init__(self, options: argparse.Namespace, scratch: Path, results: Results) -> None:
        self._options, self._scratch, self._results = options, scratch, results
        self._began = time.monotonic()
        self._machine, self._code = card.describe(), code_digest()
        self.on_gpu: bool = self._machine["on_gpu"]
        self._dtype = options.dtype or ("bfloat16" if self.on_gpu else "float32")
        self._servers = Servers(options, scratch, self.on_gpu, self._dtype)
        self._cache: Path = options.cache or scratch / "cache"
        self._errand: str = options.meanwhile

    def time(self, parts: list[Part]) -> None:
        """A contender's failure is recorded, so that the others still get their rounds."""
        asked = self._options.memory_gib
        room = self._machine["free_bytes"] - SPARE_BYTES if asked is None else asked * GIB
        turns = schedule(parts, room, self._dtype)
        try:
            for part in parts:
                record, search = self._blank(part), Search()
                for number, turn in enumerate(turn for turn in turns if turn.part is part):
                    if part.startups:
                        self._time_starts(turn, record)
                    else:
                        self._time_work(turn, record, search)
                    for name in turn.names:
                        record.entries[name] |= self._server(turn, name).facts | {"turn": number}
                self._save(record)
        finally:
            self._servers.keep_only(())

    def _time_starts(self, turn: Turn, record: Record) -> None:
        """Each starts twice, while nothing else works. The second server stays for later parts."""
        self._servers.keep_only(())
        _prime({CONTENDERS[name].program for name in turn.names})
        for seat, tokens in turn.seats.items():
            entry = record.entries[seat[1]]
            # If the run's own cache is still empty, this fills it for the parts that follow.
            used = (self._cache / CONTENDERS[seat[1]].program).exists()
            cache = self._scratch / "cold" if used else self._cache
            for caches in ("cold", "warm"):
                self._servers.keep_only(self._servers.up.keys() - {seat})
                self._start({seat: tokens}, cache)
                if (server := self._servers.up[seat]).error:
                    _note_failure(entry, server, server.error)
                    break
                entry["startup_s"][caches] = server.ready_s

    def _time_work(self, turn: Turn, record: Record, search: Search) -> None:
        self._servers.keep_only(turn.seats)
        if new := {seat: n for seat, n in turn.seats.items() if seat not in self._servers.up}:
            errand, self._errand = self._errand, ""
            self._start(new, self._cache, errand)
        runs: dict[Cell, Round] = {}
        outcomes: dict[Cell, dict | Exception] = {}
        for name, work in (cell for cell in turn.part.cells if cell[0] in turn.names):
            server, workload = self._server(turn, name), WORKLOADS[work]
            if isinstance(workload, RandomArrivals):
                outcomes[name, work] = self._search(search, name, server, workload)
            else:
                runs[name, work] = partial(server.run_round, CONTENDERS[name].fields)
        limits = self._options.repeats, self._options.seconds
        outcomes |= alternate(runs, WORKLOADS, read_config(turn.part.model)["vocab_size"], *limits)
        for (name, work), outcome in outcomes.items():
            if isinstance(outcome, Exception):
                _note_failure(record.entries[name], self._server(turn, name), outcome)
                self._say(f"{record.name} {name} {work} failed: {outcome!r}")
                continue
            record.entries[name]["workloads"][work] = outcome
            if speed := outcome.get("tokens_per_s"):
                self._say(f"{record.name} {name} {work}: {speed:,.1f} tokens/s")

    def _search(
        self, search: Search, name: str, server: Server, workload: RandomArrivals
    ) -> dict | Exception:
        run = partial(server.run_round, CONTENDERS[name].fields)
        vocab_size = read_config(server.seat[0])["vocab_size"]

        def burst() -> float:
            for work in (workload.burst().warm_up(), workload.burst()):
                replies = run(work, work.prompts(vocab_size))
            return summarize(work, replies)["tokens_per_s"] / work.tokens_out

        def trial_at(rate: float) -> Trial:
            referee = Referee(work := replace(workload, rate=rate))
            run(work, work.prompts(vocab_size), referee.is_over)
            self._say(f"{name}: {(trial := referee.verdict())}")
            time.sleep(HANG_UP_SECONDS)
            return trial

        try:
            return search.find(server, trial_at, burst)
        except Exception as error:
            return error

    def _server(self, turn: Turn, name: str) -> Server:
        return self._servers.up[turn.part.model, server_of(name)]

    def _start(self, seats: Seats, cache: Path, errand: str = "") -> None:
        self._say(f"starting {', '.join(f'{model.name} {name}' for model, name in seats)}")
        for server in self._servers.start(seats, cache, partial(self._run_errand, errand)):
            if server.error:
                tail = "\n    ".join(processes.log_tail(server.log)[-5:])
                self._say(f"{server.name} did not start: {server.error}\n    {tail}")
        used = card.used_bytes()
        self._say(f"started, with {used / GIB:.1f} GiB in use" if used else "started")

    def _run_errand(self, command: str) -> None:
        if command:
            status = subprocess.run(command, shell=True).returncode
            self._say(f"the command of --meanwhile ended with status {status}")

    def _blank(self, part: Part) -> Record:
        return Record(
            name=part.name,
            model=part.model.name,
            machine=self._machine,
            dtype=self._dtype,
            random_weights=part.model.random,
            entries={name: {"startup_s": {}, "workloads": {}} for name in part.contenders},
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


def _note_failure(entry: dict, server: Server, error: Exception) -> None:
    entry.setdefault("error", f"{type(error).__name__}: {error}")
    entry["log_tail"] = processes.log_tail(server.log)
