"""The supervisor: `python -m ayaserver.grammars FD TOKENIZER_FILE VOCAB_SIZE [EOS]`.

It indexes the vocabulary once, which takes seconds and holds Python's lock. Then it forks a worker
for each pair of descriptors that comes over the socket FD, and tells the engine why one has died.
"""

import ctypes
import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from llguidance import LLTokenizer

from ayaserver.errors import StartupError
from ayaserver.grammars import wire
from ayaserver.grammars.vocabulary import make_tokenizer
from ayaserver.grammars.wire import Refusal
from ayaserver.grammars.worker import work
from ayaserver.logs import host_bytes
from ayaserver.textfiles import read_text

_WATCH_MILLISECONDS = 50
_MEMORY = f"It needs more than {wire.WORKER_BYTES >> 20} MiB of memory. Simplify it"
_RAISED = 1
# By exit code. Any other death came from outside.
_DEATHS: dict[int, Refusal] = {
    -signal.SIGPROF: Refusal(f"It takes more than {wire.CPU_SECONDS} s of CPU time. Simplify it"),
    -signal.SIGALRM: Refusal("It was not ready after its time, on busy CPUs", transient=True),
    -signal.SIGSEGV: Refusal("It nests too deeply. Simplify it"),
    -signal.SIGABRT: Refusal(_MEMORY),  # Rust's answer to a failed allocation
    _RAISED: Refusal(f"It ended its process with status {_RAISED}. Simplify it"),
}
_CROWDED = Refusal(
    f"All grammars together may take {wire.TOTAL_BYTES >> 20} MiB of memory, and this one took the "
    "most",
    transient=True,
)


class Supervisor:
    def __init__(self, control: socket.socket, tokenizer: LLTokenizer | Refusal) -> None:
        self._control, self._tokenizer = control, tokenizer
        self._workers: dict[int, socket.socket] = {}

    def run(self) -> None:
        try:
            while self._serve():
                self._reap()
                self._limit_memory()
        finally:
            for pid in list(self._workers):
                self._end(pid)

    def _serve(self) -> bool:
        """Wait briefly for the engine to ask for a worker. Return whether it is still there."""
        events = select.poll()
        events.register(self._control, select.POLLIN)
        for connection in self._workers.values():
            events.register(connection, select.POLLRDHUP)
        ready = dict(events.poll(_WATCH_MILLISECONDS if self._workers else None))
        for pid in [pid for pid, each in self._workers.items() if each.fileno() in ready]:
            self._end(pid)  # nobody waits for it any more
        if self._control.fileno() not in ready:
            return True
        _, descriptors, _, _ = socket.recv_fds(self._control, 1, 2)
        if descriptors:
            self._fork(socket.socket(fileno=descriptors[0]), descriptors[1])
            os.close(descriptors[1])
        return bool(descriptors)

    def _fork(self, connection: socket.socket, memory: int) -> None:
        if isinstance(self._tokenizer, Refusal):
            _refuse(connection, self._tokenizer)
            if self._tokenizer.transient:
                sys.exit()  # the next supervisor reads the file again
            return None
        try:
            pid = os.fork()
        except OSError as error:
            problem = f"No process is to be had: {error.strerror}"
            return _refuse(connection, Refusal(problem, transient=True))
        if pid:
            self._workers[pid] = connection
            return None
        status = _RAISED
        try:
            for other in (self._control, *self._workers.values()):
                other.close()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # a panic would print the client's text
            work(connection, memory, self._tokenizer)
            status = 0
        except MemoryError:
            os.abort()
        except (OSError, RuntimeError):  # the machine has no descriptor or thread to spare
            status = os.EX_TEMPFAIL
        finally:
            os._exit(status)

    def _reap(self) -> None:
        while self._workers and (death := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(death[1])
            unknown = Refusal(f"Its process ended with status {code}", transient=True)
            _refuse(self._workers.pop(death[0]), _DEATHS.get(code, unknown))

    def _limit_memory(self) -> None:
        inherited = host_bytes(os.getpid())
        grown = {pid: max(0, host_bytes(pid) - inherited) for pid in self._workers}
        while sum(grown.values()) > wire.TOTAL_BYTES:
            del grown[largest := max(grown, key=grown.__getitem__)]
            self._end(largest, _CROWDED)

    def _end(self, pid: int, refusal: Refusal | None = None) -> None:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        _refuse(self._workers.pop(pid), refusal)


def _refuse(connection: socket.socket, refusal: Refusal | None) -> None:
    with connection, suppress(OSError):
        if refusal:
            connection.setblocking(False)
            wire.send(connection, refusal)


def _load(file: str, vocab_size: int, eos: int | None) -> LLTokenizer | Refusal:
    try:
        return make_tokenizer(read_text(Path(file)), vocab_size, eos)
    except (OSError, ValueError, StartupError) as error:
        problem = f"llguidance cannot use this model's tokenizer.json: {str(error)[:200]}"
        return Refusal(problem, transient=isinstance(error, OSError))


def main() -> None:
    descriptor, file, vocab_size, *eos = sys.argv[1:]
    tokenizer = _load(file, int(vocab_size), int(eos[0]) if eos else None)
    with suppress(AttributeError):  # glibc would keep what the parsing has freed
        ctypes.CDLL(None).malloc_trim(0)
    gc.freeze()  # or each worker's collector would copy every page
    control = socket.socket(fileno=int(descriptor))
    Supervisor(control, tokenizer).run()


if __name__ == "__main__":
    main()
