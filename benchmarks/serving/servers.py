"""Starts the servers of one turn, runs a round on any of them, and ends them."""

import argparse
import contextlib
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.serving import card, client, processes
from benchmarks.serving.contenders import CONTENDERS, Allowance, environment, server_command
from benchmarks.serving.models import Model, prepare
from benchmarks.serving.rounds import Reply
from benchmarks.serving.schedule import Seat, Seats, kv_bytes, server_bytes
from benchmarks.serving.workloads import MAX_REQUESTS, Workload

READY = {"ayaserver": "/openai/health", "vllm": "/health", "transformers": "/health"}


@dataclass
class Server:
    model: Model
    name: str
    log: Path
    works: bool  # false if only its start is timed
    port: int = field(default_factory=processes.free_port)
    process: subprocess.Popen | None = None
    launched: float = 0.0
    ready_s: float = 0.0
    facts: dict = field(default_factory=dict)  # its command and sizes
    error: Exception | None = None  # why it takes no rounds

    def run_round(
        self, workload: Workload, prompts: list[list[int]], **fields: object
    ) -> list[Reply]:
        if self.error:
            raise self.error
        workload = replace(workload, fields=tuple(each | fields for each in workload.fields))
        if CONTENDERS[self.name].engine == "torch":
            workload = workload.for_own_engine()
        in_process = CONTENDERS[self.name].program == "transformers"
        run = client.generate_round if in_process else client.run_round
        try:
            return run(f"http://127.0.0.1:{self.port}", workload, prompts)
        except TimeoutError as error:
            # It may still be working, which would slow the others' rounds.
            self.fail(error)
            raise

    def fail(self, error: Exception) -> None:
        self.error = error
        if self.process:
            processes.end(self.process)


@dataclass(frozen=True)
class Launcher:
    options: argparse.Namespace
    scratch: Path
    machine: dict
    dtype: str

    @contextlib.contextmanager
    def started(
        self, seats: Seats, cache: Path, meanwhile: Callable[[], object]
    ) -> Iterator[tuple[dict[Seat, Server], card.MemoryWatch]]:
        """A server that does not start has an `error`, and the others go on."""
        servers = {
            (model, name): Server(model, name, self.scratch / f"{index}.log", works=tokens > 0)
            for index, ((model, name), tokens) in enumerate(seats.items())
        }
        # Our engine times its kernels as it starts, and two that did so at once would mislead
        # each other. They go one by one, within the minutes that vLLM takes.
        tuning = [s for s in servers.values() if self._on_gpu and _engine(s) == "torch"]
        others = [server for server in servers.values() if server not in tuning]
        others.sort(key=lambda server: _engine(server) != "vllm")
        memory = card.MemoryWatch()
        with contextlib.ExitStack() as stack:
            stack.callback(memory.wait_until_released)

            def launch(server: Server) -> None:
                kv_tokens = seats[server.model, server.name] if len(seats) > 1 else None
                try:
                    self._launch(server, kv_tokens, cache, stack)
                except Exception as error:
                    server.fail(error)

            for server in others:
                launch(server)
            meanwhile()
            for server in tuning:
                launch(server)
                self._wait(server, memory)
            for server in others:
                self._wait(server, memory)
            yield servers, memory

    @property
    def _on_gpu(self) -> bool:
        return "copy_bytes_per_s" in self.machine

    def _launch(
        self, server: Server, kv_tokens: int | None, cache: Path, stack: contextlib.ExitStack
    ) -> None:
        model, contender = server.model, CONTENDERS[server.name]
        if not server.works:  # larger graphs would only lengthen vLLM's start
            contender = replace(contender, graph_rows=MAX_REQUESTS)
        server.log.write_text("")
        stack.callback(self._keep_log, server)
        folder = prepare(model, contender.variant, self.scratch, self.options.tokenizer)
        allowance = self._allowance(server, kv_tokens) if kv_tokens else None
        command = server_command(
            contender, model, folder, server.port, self.dtype, self._on_gpu, allowance
        )
        if contender.engine == "torch":
            command += shlex.split(self.options.server_args)
        if contender.program == "vllm":
            command += shlex.split(self.options.vllm_args)
        words = ["python", *command[1:]]
        server.facts["command"] = shlex.join(words).replace(str(folder), "MODEL")

        cache = cache.resolve() / contender.engine
        cache.mkdir(parents=True, exist_ok=True)
        # vLLM's own cache takes no locks, so servers that start together do not share it.
        env = environment(cache) | {"VLLM_CACHE_ROOT": str(cache / f"{model.name}-{server.name}")}
        server.launched = time.monotonic()
        server.process = stack.enter_context(processes.running(command, env, server.log))

    def _allowance(self, server: Server, kv_tokens: int) -> Allowance:
        seat = server.model, server.name
        share = server_bytes(seat, kv_tokens, self.dtype) / self.machine["memory_bytes"]
        return Allowance(kv_tokens, kv_bytes(seat, kv_tokens, self.dtype), share)

    def _wait(self, server: Server, memory: card.MemoryWatch) -> None:
        if server.error or not server.process:
            return
        path, limit = READY[CONTENDERS[server.name].program], self.options.start_timeout
        try:
            processes.wait_until_ready(
                server.process, server.port, path, limit, memory.sample, since=server.launched
            )
        except RuntimeError as error:
            server.fail(error)
            return
        server.ready_s = time.monotonic() - server.launched
        server.facts |= processes.sizes_in_log(server.log, _engine(server))

    def _keep_log(self, server: Server) -> None:
        """All logs go into one file, so that a results folder stays small enough to carry."""
        with (self.options.output / "servers.log").open("ab") as file:
            file.write(f"\n==== {server.model.name} {server.name}\n".encode())
            file.write(server.log.read_bytes())


def _engine(server: Server) -> str:
    return CONTENDERS[server.name].engine
