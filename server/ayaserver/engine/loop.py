"""The engine process's main loop: take the front's messages, step, and report."""

import gc
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

import torch
from msgspec.structs import replace

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.engine.core import Engine
from ayaserver.engine.scheduling.labels import new_sequence
from ayaserver.engine.scheduling.results import Results
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.grammars.pool import Pool, refusal_of, source_of
from ayaserver.grammars.remote import GrammarState
from ayaserver.grammars.wire import Owner
from ayaserver.protocol.messages import HEARTBEAT_SECONDS, Cancel, Failure, Message, Submit, Update

_MANY_GRAMMARS = 16  # their masks then take long enough to hide a report
_DOZE_SECONDS = 0.005  # when only masks are awaited, the inbox is read this often


class Loop:
    def __init__(
        self,
        engine: Engine,
        checkpoint: Checkpoint,
        inbox: SimpleQueue[object],
        send: Callable[[Message], None],
        grammars: Pool | None = None,
    ) -> None:
        self._engine, self._inbox, self._send = engine, inbox, send
        self._sequences: dict[str, Sequence] = {}
        self._grammars = grammars or Pool.for_checkpoint(checkpoint)
        self._eos = checkpoint.eos_token_ids
        self._cursors: dict[Sequence, GrammarState] = {}
        self._untried: dict[Sequence, None] = {}  # the scheduler gets each with its first mask
        self._gpu_memory: dict[str, int] = {}
        self._measured_at = 0.0

    def run(self) -> None:
        gc.collect()
        gc.freeze()  # a full collection over torch's objects would stall every stream
        while True:
            self._receive()
            results = self._follow_grammars()
            if self._engine.busy:
                is_crowded = len(self._cursors) >= _MANY_GRAMMARS
                results += self._engine.step(self._report_behind_masks if is_crowded else None)
            self._report(results)

    def _report(self, results: Results) -> None:
        for request_id, result in results:
            if isinstance(result, Failure) or result.finish_reason:
                self._sequences.pop(request_id, None)
        stats = self._engine.stats(self._measure_memory())
        self._send(Update(results, replace(stats, waiting=stats.waiting + len(self._untried))))

    def _report_behind_masks(self, results: Results) -> None:
        for cursor in self._cursors.values():
            cursor.start()
        self._report(results)

    def _receive(self) -> None:
        wait = not (self._engine.busy or self._untried)
        while True:
            try:
                message = self._inbox.get(wait, HEARTBEAT_SECONDS)
            except Empty:
                return
            wait = False
            match message:
                case Submit(request_id, prompt, sampling):
                    self._add(new_sequence(request_id, prompt, sampling))
                case Cancel(request_id) if request_id in self._sequences:
                    self._engine.scheduler.end(self._sequences.pop(request_id))

    def _add(self, sequence: Sequence) -> None:
        self._sequences[sequence.id] = sequence
        if source := source_of(sequence.sampling):
            ends = tuple({*sequence.sampling.stop_token_ids, *self._eos})
            owner = Owner(sequence.sampling.key, sequence.sampling.priority)
            sequence.grammar = self._cursors[sequence] = self._grammars.open(source, ends, owner)
            self._untried[sequence] = None
        else:
            self._engine.scheduler.add(sequence)

    def _follow_grammars(self) -> Results:
        """Start the sequences whose first mask has come, and end those whose grammar has failed."""
        scheduler, refusals = self._engine.scheduler, Results()
        for sequence in [sequence for sequence in self._cursors if sequence.ended]:
            self._cursors.pop(sequence).close()
            self._untried.pop(sequence, None)
        stalled = all(sequence.sits_out for sequence in scheduler.running)
        dozes = stalled and (scheduler.running or (self._untried and not scheduler.waiting))
        self._grammars.poll(len(self._sequences), _DOZE_SECONDS if dozes else 0)
        for sequence, cursor in self._cursors.items():
            if cursor.failure:
                scheduler.end(sequence)
                error = refusal_of(sequence.sampling, cursor.failure, cursor.transient)
                refusals.append((sequence.id, Failure.of(error)))
            elif sequence in self._untried and cursor.ready:
                del self._untried[sequence]
                scheduler.add(sequence)
        return refusals

    def _measure_memory(self) -> dict[str, int]:
        if time.monotonic() - self._measured_at > 1:
            self._measured_at = time.monotonic()
            gpus = [name for name in self._engine.runner.decoder.kernels if name != "cpu"]
            self._gpu_memory = {name: torch.cuda.memory_reserved(name) for name in gpus}
        return self._gpu_memory
