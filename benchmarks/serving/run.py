"""One benchmark run: each contender in turn, with every figure saved as soon as it is known."""

import argparse
import contextlib
import functools
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.serving import card, processes
from benchmarks.serving.client import run_round
from benchmarks.serving.contenders import CONTENDERS, environment, server_command
from benchmarks.serving.models import Model, prepare
from benchmarks.serving.workloads import WORKLOADS, measure

READY = {"ayaserver": "/openai/health", "vllm": "/health"}


class Run:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options, self._scratch = options, scratch
        self._began = time.monotonic()
        self.machine = card.describe()
        self.on_gpu = "copy_bytes_per_s" in self.machine
        self._dtype = options.dtype or ("bfloat16" if self.on_gpu else "float32")
        self.entries: list[dict] = []
        self.path: Path = options.output / "results.json"

    def time(self, model: Model, name: str, workloads: list[str], restart: bool) -> None:
        """Time one contender. A failure is recorded, so that the others still get their turn."""
        entry = {"model": model.name, "contender": name, "random_weights": model.random}
        self.entries.append(entry := entry | {"startup_s": {}, "workloads": {}})
        log = self._options.output / f"{model.name}-{name}.log"
        try:
            folder = prepare(model, CONTENDERS[name].variant, self._scratch)
            if name == "transformers":
                self._time_generate(entry, model, folder, workloads, log)
                return
            with self._server(entry, model, folder, log) as (url, memory):
                entry |= processes.sizes_in_log(log, CONTENDERS[name].engine)
                vocab_size = json.loads((folder / "config.json").read_bytes())["vocab_size"]
                limits = vocab_size, self._options.repeats, self._options.seconds
                for workload in workloads:
                    figures = measure(
                        functools.partial(run_round, url), WORKLOADS[workload], *limits
                    )
                    memory.sample()
                    entry["peak_bytes"] = memory.peak_bytes
                    self._record(entry, workload, figures)
            if restart and "warm" not in entry["startup_s"]:
                with self._server(entry, model, folder, log := log.with_suffix(".warm.log")):
                    pass
        except Exception as error:
            entry["error"] = f"{type(error).__name__}: {error}"
            entry["log_tail"] = processes.log_tail(log)
            self._save(entry, f"failed: {entry['error']}; see {log}")

    @contextlib.contextmanager
    def _server(
        self, entry: dict, model: Model, folder: Path, log: Path
    ) -> Iterator[tuple[str, card.MemoryWatch]]:
        contender, port = CONTENDERS[entry["contender"]], processes.free_port()
        command = server_command(contender, model, folder, port, self._dtype, self.on_gpu)
        if contender.engine == "torch":
            command += shlex.split(self._options.server_args)
        entry["command"] = shlex.join(["python", *command[1:]]).replace(str(folder), "MODEL")

        cache = (self._options.cache or self._scratch / "cache") / contender.engine
        been_here = cache / f"{model.name}-{entry['contender']}.started"
        caches = "warm" if been_here.exists() else "shared" if cache.exists() else "cold"
        cache.mkdir(parents=True, exist_ok=True)

        memory, started = card.MemoryWatch(), time.monotonic()
        try:
            with processes.running(command, environment(cache.resolve()), log) as process:
                path, timeout = READY[contender.program], self._options.start_timeout
                processes.wait_until_ready(process, port, path, timeout, memory.sample)
                entry["startup_s"][caches] = seconds = time.monotonic() - started
                been_here.touch()
                self._save(entry, f"ready after {seconds:.1f} s with {caches} caches")
                yield f"http://127.0.0.1:{port}", memory
        finally:
            memory.wait_until_released()

    def _time_generate(
        self, entry: dict, model: Model, folder: Path, workloads: list[str], log: Path
    ) -> None:
        job = {"folder": str(folder), "random": model.random, "dtype": self._dtype}
        job |= {"workloads": workloads, "repeats": self._options.repeats}
        job |= {"seconds": self._options.seconds}
        command = [sys.executable, "-m", "benchmarks.serving.generate", json.dumps(job)]
        memory = card.MemoryWatch()
        with processes.running(command, {}, log) as process:
            status = process.wait(self._options.start_timeout + 120 * len(workloads))
        memory.wait_until_released()
        entry |= processes.sizes_in_log(log, "transformers")
        for line in log.read_text(errors="replace").splitlines():
            if line.startswith('{"workload"'):
                self._record(entry, **json.loads(line))
        if status:
            raise subprocess.CalledProcessError(status, "generate")

    def _record(self, entry: dict, workload: str, figures: dict[str, float]) -> None:
        entry["workloads"][workload] = figures
        speed, wait = figures["tokens_per_s"], figures["first_token_ms"]
        self._save(entry, f"{workload}: {speed:,.1f} tokens/s, first after {wait:,.1f} ms")

    def _save(self, entry: dict, news: str) -> None:
        results = {"machine": self.machine, "dtype": self._dtype, "entries": self.entries}
        draft = self.path.with_suffix(".part")
        draft.write_text(json.dumps(results, indent=1) + "\n")
        draft.replace(self.path)
        elapsed = time.monotonic() - self._began
        print(f"[{elapsed:4.0f} s] {entry['model']} {entry['contender']} {news}", flush=True)
