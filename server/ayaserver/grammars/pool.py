"""The grammars of one engine: a worker for each in use, and the verdicts on those that failed."""

import hashlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from ayaserver.contract import Sampling
from ayaserver.errors import RequestError
from ayaserver.grammars import GRAMMAR_INTERRUPTED, wire
from ayaserver.grammars.remote import GrammarState, Worker, readable
from ayaserver.grammars.round_robin import RoundRobin
from ayaserver.grammars.wire import Owner, Refusal, Source

if TYPE_CHECKING:
    from ayaserver.checkpoint.checkpoint import Checkpoint

_IDLE_WORKERS, _IDLE_SECONDS = 8, 30  # they wait for their grammars to be asked for again
_VERDICTS = 4096
# Trials start a few at a time, but one that drags on does not hold up the next.
_NEW_TRIALS, _NEW_SECONDS = 2, 0.25
_NO_END = Refusal("This model names no token that ends a text. Give one in 'stop_token_ids'")


def source_of(sampling: Sampling) -> Source | None:
    if sampling.json_schema is not None:
        return Source(sampling.json_schema, is_schema=True)
    return None if sampling.grammar is None else Source(sampling.grammar, is_schema=False)


def refusal_of(sampling: Sampling, problem: str, transient: bool = False) -> RequestError:
    field, kind = sampling.grammar_field, "schema" if sampling.grammar is None else "grammar"
    if transient:
        message = f"The {kind} in '{field}' could not be followed this time. {problem}. Try again."
        return RequestError(message, status=503, param=field, code=GRAMMAR_INTERRUPTED)
    message = f"Invalid '{field}': the {kind} cannot be enforced. {problem.rstrip('.')}."
    return RequestError(message, param=field, code="invalid_schema")


class Pool:
    """For one thread, which calls `poll` between steps."""

    def __init__(self, tokenizer_folder: Path, vocab_size: int, eos: Sequence[int]) -> None:
        """Returns at once. The supervisor reads the file now, beside the rest of the start."""
        self._arguments = (tokenizer_folder / "tokenizer.json", vocab_size, *eos[:1])
        self.words = wire.mask_words(vocab_size)
        self._workers: dict[Source, Worker] = {}
        self._verdicts: dict[bytes, Refusal] = {}
        self._round_robin = RoundRobin()
        self._spawn()

    @classmethod
    def for_checkpoint(cls, checkpoint: "Checkpoint") -> "Pool":
        return cls(checkpoint.tokenizer_folder, checkpoint.vocab_size, checkpoint.eos_token_ids)

    def open(
        self, source: Source, ends: tuple[int, ...], owner: Owner = wire.NOBODY
    ) -> GrammarState:
        """It is `late` until its first mask has come, or for good if it has a `failure`."""
        worker = self._workers.get(source) if ends else None
        if worker:
            worker.listen()
        if worker is None or worker.refusal:
            if worker:
                self._forget(worker)
            worker = Worker(source, self.words)
            worker.refusal = self._verdicts.get(_digest(source)) if ends else _NO_END
            if not worker.refusal:
                self._workers[source] = worker
        return GrammarState(worker, ends, owner)

    def poll(self, requests: int = 0, seconds: float = 0) -> None:
        """Keep the workers going, and wait at most `seconds` for news of one.

        `requests` is the number of sequences that the engine has, with or without a grammar.
        """
        workers = list(self._workers.values())
        if seconds:
            for worker in workers:
                worker.exchange()
            readable([w.connection for w in workers if w.connection and w.busy], seconds)
        now = time.monotonic()
        for worker in workers:
            worker.exchange()
            worker.alone = len(worker.states) == requests
            if worker.refusal or not (worker.states or worker.tried):  # nobody awaits that trial
                self._forget(worker)
        idle = [worker for worker in self._workers.values() if not worker.states]
        for rank, worker in enumerate(sorted(idle, key=lambda each: -each.used_at)):
            if rank >= _IDLE_WORKERS or now - worker.used_at > _IDLE_SECONDS:
                self._forget(worker)
        self._start_trials(now)

    def close(self) -> None:
        for worker in list(self._workers.values()):
            self._forget(worker)
        self._control.close()
        self._supervisor.wait()

    def _start_trials(self, now: float) -> None:
        started = [worker for worker in self._workers.values() if worker.connection]
        trying = [worker for worker in started if not worker.tried]
        room = _NEW_TRIALS - sum(now - worker.started_at < _NEW_SECONDS for worker in trying)
        waiting = [worker for worker in self._workers.values() if not worker.connection]
        if room <= 0 or not waiting:
            return
        for worker in itertools.islice(self._round_robin.take(waiting, started), room):
            self._require_supervisor()
            try:
                worker.start(self._control)
            except BlockingIOError:
                return  # the supervisor is still starting
            except OSError as error:
                worker.stop(Refusal(f"Its process cannot start: {error.strerror}", transient=True))

    def _forget(self, worker: Worker) -> None:
        worker.stop()
        del self._workers[worker.source]
        # A later death may be due to one request's text, and says nothing of the next.
        if worker.refusal and not (worker.refusal.transient or worker.tried):
            self._verdicts[_digest(worker.source)] = worker.refusal
            if len(self._verdicts) > _VERDICTS:
                del self._verdicts[next(iter(self._verdicts))]

    def _require_supervisor(self) -> None:
        old = self._supervisor
        if old.poll() is not None or psutil.Process(old.pid).status() == psutil.STATUS_STOPPED:
            old.kill()
            self._control.close()
            self._spawn()

    def _spawn(self) -> None:
        self._control, theirs = wire.pair()
        self._control.setblocking(False)
        arguments = [str(each) for each in (theirs.fileno(), *self._arguments)]
        with theirs:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "ayaserver.grammars", *arguments],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                # Its threads get as much stack as the trial had.
                env=os.environ | {"RUST_MIN_STACK": str(8 * 2**20)},
            )


def _digest(source: Source) -> bytes:
    return hashlib.sha256(bytes([source.is_schema]) + source.text.encode(errors="replace")).digest()
