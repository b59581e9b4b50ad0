"""The engine's side of one worker, and of each sequence that follows its grammar."""

import itertools
import mmap
import os
import pickle
import select
import socket
import time
from collections.abc import Sequence

import numpy as np

from ayaserver.grammars import wire
from ayaserver.grammars.masks import WAIT_SECONDS
from ayaserver.grammars.wire import Done, MaskJob, Move, Owner, Refusal, Source

_PATIENT_SECONDS = 0.1
_NO_MASKS = np.empty((0, 0), np.int32)
_ENDED = Refusal("Its process was ended", transient=True)
_FROZEN = Refusal("Its process has stopped answering", transient=True)
_numbers = itertools.count()


class Worker:
    """One job at a time is under way. Nothing here blocks, but `exchange` if asked to."""

    def __init__(self, source: Source, words: int) -> None:
        self.source, self._words, self._stride = source, words, words + wire.SPARE_WORDS
        self.states: set[GrammarState] = set()
        self.wanted: dict[GrammarState, None] = {}  # in order of asking
        self.closed: list[int] = []
        self.connection: socket.socket | None = None
        self.refusal: Refusal | None = None
        self.tried = False
        self.alone = False  # no other request would be held up by waiting for it
        self.mask_seconds = 0.0
        self.started_at = self.used_at = self._due_at = 0.0
        self._borrowers: list[GrammarState] = []  # their masks are views of the shared memory
        # The job under way: each state, with its position and draft. The trial is an empty job.
        self._under_way: list[tuple[GrammarState, int, tuple[int, ...]]] | None = []

    @property
    def busy(self) -> bool:
        return self.connection is not None and self._under_way is not None

    @property
    def owners(self) -> set[Owner]:
        return {state.owner for state in self.states}

    def start(self, supervisor: socket.socket) -> None:
        source, size = pickle.dumps(self.source), 4 * wire.ROWS * self._stride
        ours, theirs = wire.pair()
        with theirs, open(os.memfd_create("masks"), "r+b") as memory:
            memory.truncate(max(size, len(source)))  # only the pages in use take memory
            self._shared = mmap.mmap(memory.fileno(), 0)
            self._shared.write(source)
            socket.send_fds(supervisor, [b"."], [theirs.fileno(), memory.fileno()])
        self.connection, self.started_at = ours, time.monotonic()
        self._due_at = self.started_at + wire.SILENT_TRIAL_SECONDS

    def stop(self, refusal: Refusal = _ENDED) -> None:
        """Fail its sequences. The supervisor kills a worker whose socket is closed."""
        if self.states:
            self.refusal = self.refusal or refusal
        if self.connection:
            self.connection.close()
            self.connection, self._borrowers, self._under_way = None, [], None
            del self._shared  # an ended request may outlive its worker by long

    def exchange(self, seconds: float = 0) -> None:
        """Send what is wanted, and take the answer if it comes within `seconds`."""
        self.send()
        if self.busy:
            self.listen(seconds)

    def listen(self, seconds: float = 0) -> None:
        """Take its next message, if any. One without a job speaks only when it has died."""
        if self.connection and readable([self.connection], seconds):
            match wire.receive(self.connection):
                case Done(results, mask_seconds):
                    self.mask_seconds = mask_seconds
                    self._take(results)
                    self.send()
                case refusal:
                    self.refusal = refusal or _ENDED
                    self.stop()
        elif self.busy and time.monotonic() > self._due_at:
            self.stop(_FROZEN)

    def send(self) -> None:
        """Start a job for all that is wanted, unless one is under way."""
        if self.busy or not self.connection or not (self.wanted or self.closed):
            return
        for state in self._borrowers:
            if state.found:  # it has not used its masks yet, and the job will write over them
                state.found = state.found[0], state.found[1].copy()
        self._under_way, self._borrowers, moves, rows, tokens = [], [], [], 0, 0
        for state in list(self.wanted)[: wire.MOVES]:
            if (rows := rows + 1 + len(state.draft)) > wire.ROWS or tokens > wire.TOKENS:
                break
            del self.wanted[state]
            self._under_way.append((state, state.position, state.draft))
            moves.append(move := state.next_move())
            tokens += len(move.tokens) + len(move.draft) + len(move.ends)
        closed, self.closed = self.closed[: wire.CLOSED], self.closed[wire.CLOSED :]
        self._due_at = time.monotonic() + wire.SILENT_JOB_SECONDS
        try:
            wire.send(self.connection, MaskJob(moves, closed))
        except ConnectionError:
            return  # it has died, and the next message says why

    def _take(self, results: list[int | str]) -> None:
        under_way, self._under_way, self.tried = self._under_way or [], None, True
        rows = sum(1 + len(draft) for _, _, draft in under_way)
        masks = np.frombuffer(self._shared, np.int32, rows * self._stride)
        self._borrowers = [state for state, _, _ in under_way]
        masks, row = masks.reshape(rows, self._stride)[:, : self._words], 0
        for (state, position, draft), result in zip(under_way, results, strict=True):
            if isinstance(result, str):
                state.refusal = Refusal(result)
            elif position == state.position:
                state.found = draft, masks[row : row + result]
            row += 1 + len(draft)


class GrammarState:
    """One sequence's place in its grammar: a `Constraint`. Once it has a failure, it stays late."""

    def __init__(self, worker: Worker, ends: tuple[int, ...], owner: Owner) -> None:
        self.worker, self.owner, self._ends, self._number = worker, owner, ends, next(_numbers)
        self.position = 0
        self.draft: tuple[int, ...] = ()
        self.found: tuple[tuple[int, ...], np.ndarray] | None = None  # a draft, and its masks
        self.refusal: Refusal | None = None  # of this sequence alone
        self._unsent: list[int] = []
        self._missed = True
        worker.states.add(self)
        worker.wanted[self] = None

    @property
    def failure(self) -> str | None:
        refusal = self.refusal or self.worker.refusal
        return refusal.problem if refusal else None

    @property
    def transient(self) -> bool:
        """Its failure is no fault of the grammar."""
        refusal = self.refusal or self.worker.refusal
        return refusal is not None and refusal.transient

    @property
    def ready(self) -> bool:
        return self.found is not None and not self.failure

    @property
    def late(self) -> bool:
        return self._missed and not self.ready

    @property
    def answered(self) -> bool:
        """It has all the masks that were last asked for."""
        return self.found is not None and self.draft in ((), self.found[0])

    def advance(self, token: int) -> bool:
        """A complete answer is allowed only an end token, so that is how each one finishes."""
        if token in self._ends:
            return True
        self._unsent.append(token)
        self.position += 1
        self.draft, self.found, self._missed = (), None, False
        self.worker.wanted[self] = None
        return False

    def ask(self, draft: Sequence[int]) -> None:
        if (draft := tuple(draft[: wire.ROWS - 1])) != self.draft:
            self.draft = draft
            if not self.answered:
                self.worker.wanted[self] = None

    def start(self) -> None:
        self.worker.send()

    def masks(self, until: float) -> np.ndarray:
        worker = self.worker
        if worker.alone:
            until += _PATIENT_SECONDS - WAIT_SECONDS
        while not self.answered and not self.failure and worker.connection:
            worker.exchange(max(0, left := until - time.monotonic()))
            if left <= 0:
                break
        if self.found is None or self.failure:
            self._missed = True
            return _NO_MASKS
        draft, masks = self.found
        return masks if draft == self.draft else masks[:1]

    def give_up(self, problem: str) -> None:
        """Its masks cannot be awaited any longer."""
        if not self.failure:
            self.refusal = Refusal(problem, transient=True)

    def next_move(self) -> Move:
        tokens, self._unsent = self._unsent, []
        return Move(self._number, tokens, self.draft, self._ends)

    def close(self) -> None:
        self.found = None
        self.worker.states.discard(self)
        self.worker.wanted.pop(self, None)
        self.worker.closed.append(self._number)
        self.worker.used_at = time.monotonic()


def readable(connections: list[socket.socket], seconds: float) -> bool:
    events = select.poll()
    for connection in connections:
        events.register(connection, select.POLLIN)
    return bool(events.poll(1000 * seconds))
