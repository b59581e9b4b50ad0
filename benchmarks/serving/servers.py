"""The servers that are up: starts them, runs a round on any of them, and ends them."""

import argparse
import contextlib
import shlex
import subprocess
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.serving import card, client, processes
from benchmarks.serving.contenders import CONTENDERS, KvCache, environment, server_command
from benchmarks.serving.models import prepare
from benchmarks.serving.rounds import Reply
from benchmarks.serving.schedule import Seat, Seats, kv_bytes, server_bytes
from benchmarks.serving.workloads import Workload

READY = {"ayaserver": "/openai/health", "vllm": "/health", "transformers": "/health"}


@dataclass(eq=False)
class Server:
    seat: Seat
    kv_tokens: int
    log: Path
    port: int = field(default_factory=processes.free_port)
    process: subprocess.Popen | None = None
    ending: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    launched: float = 0.0
    ready_s: float = 0.0
    facts: dict = field(default_factory=dict)  # its command and sizes
    error: Exception | None = None  # why it takes no rounds

    @property
    def name(self) -> str:
        return f"{self.seat[0].name} {self.seat[1]}"

    @property
    def program(self) -> str:
        return CONTENDERS[self.seat[1]].program

    def run_round(
        self, fields: dict, workload: Workload, prompts: list[list[int]], *watch: client.Watch
    ) -> list[Reply]:
        if self.error:
            raise self.error
        workload = replace(workload, fields=tuple(each | fields for each in workload.fields))
        run = client.generate_round if self.program == "transformers" else client.run_round
        try:
            return run(f"http://127.0.0.1:{self.port}", workload, prompts, *watch)
        except TimeoutError as error:
            # It may still be working, which would slow the others' rounds.
            self.fail(error)
            raise

    def fail(self, error: Exception) -> None:
        self.error = error
        self.ending.close()


@dataclass(frozen=True)
class Servers:
    options: argparse.Namespace
    scratch: Path
    on_gpu: bool
    dtype: str
    up: dict[Seat, Server] = field(default_factory=dict)

    def start(self, seats: Seats, cache: Path, meanwhile: Callable[[], object]) -> list[Server]:
        """A server that does not start has an `error`, and the others go on."""
        for (model, name), tokens in seats.items():
            log = self.scratch / f"{model.name}-{name}.log"
            self.up[model, name] = Server((model, name), tokens, log)
        servers = [self.up[seat] for seat in seats]
        # Our engine times its kernels and steps as it starts, and any other server's start would
        # mislead it. So ours go last, one by one.
        tuning = [server for server in servers if self.on_gpu and server.program == "ayaserver"]
        others = [server for server in servers if server not in tuning]
        for server in others:
            self._launch(server, cache)
        meanwhile()
        for server in others:
            self._wait(server)
        for server in tuning:
            self._launch(server, cache)
            self._wait(server)
        return servers

    def keep_only(self, seats: Collection[Seat]) -> None:
        leaving = [self.up.pop(seat) for seat in list(self.up) if seat not in seats]
        held = sum(server_bytes(s.seat, s.kv_tokens, self.dtype) for s in leaving if not s.error)
        used = card.used_bytes()
        for server in leaving:
            server.ending.close()
        card.wait_until_used(used - 0.7 * held, seconds=5)  # `held` is only an estimate

    def _launch(self, server: Server, cache: Path) -> None:
        (model, name), tokens = server.seat, server.kv_tokens
        contender, cache = CONTENDERS[name], cache.resolve() / server.program
        cache.mkdir(parents=True, exist_ok=True)
        server.log.write_text("")
        server.ending.callback(self._keep_log, server)
        try:
            tokenizer = self.options.tokenizer if contender.real_vocabulary else None
            folder = prepare(model, contender.variant, self.scratch, tokenizer)
        except Exception as error:
            server.fail(error)
            return
        kv_cache = KvCache(tokens, kv_bytes(server.seat, tokens, self.dtype))
        command = server_command(
            contender, model, folder, server.port, self.dtype, self.on_gpu, kv_cache
        )
        more = {"ayaserver": self.options.server_args, "vllm": self.options.vllm_args}
        command += shlex.split(more.get(server.program, ""))
        words = ["python", *command[1:]]
        server.facts["command"] = shlex.join(words).replace(str(folder), "MODEL")
        server.launched = time.monotonic()
        running = processes.running(command, environment(cache), server.log)
        server.process = server.ending.enter_context(running)

    def _wait(self, server: Server) -> None:
        if server.error or not server.process:
            return
        path, limit = READY[server.program], self.options.start_timeout
        try:
            processes.wait_until_ready(
                server.process, server.port, path, limit, lambda: None, since=server.launched
            )
        except RuntimeError as error:
            server.fail(error)
            return
        server.ready_s = time.monotonic() - server.launched
        server.facts |= processes.sizes_in_log(server.log, server.program)

    def _keep_log(self, server: Server) -> None:
        """All logs go into one file, so that a results folder stays small enough to carry."""
        with (self.options.output / "servers.log").open("ab") as file:
            file.write(f"\n==== {server.name}\n".encode())
            file.write(server.log.read_bytes())
