"""The front's side of an engine that runs in a child process, with a process group of its own."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import AsyncGenerator, AsyncIterator

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.checkpoint.shards import read_headers
from ayaserver.contract import Capacity, Output, Sampling, Stats
from ayaserver.errors import (
    EngineDeadError,
    EngineStoppedError,
    RequestError,
    StartupError,
)
from ayaserver.logs import log
from ayaserver.protocol import messages
from ayaserver.protocol.messages import (
    Cancel,
    Failure,
    Message,
    Start,
    Submit,
    Trial,
    Trying,
    Update,
)
from ayaserver.settings import Settings

_STOPPED = "The server is stopping."
_TICKS = 10


class _ProcessEndedError(EngineDeadError):
    """The engine's process ended without a last message."""

    def __init__(self, status: int) -> None:
        super().__init__(f"The engine process {_describe_ending(status)}.")
        self.status = status  # below zero, a signal's number


class _EngineProcess:
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._process, self._reader, self._writer = process, reader, writer
        self._killed = False

    @classmethod
    async def spawn(cls, module: str) -> "_EngineProcess":
        ours, theirs = socket.socketpair()
        with theirs:
            streams = await asyncio.open_connection(sock=ours)
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", module, str(theirs.fileno())),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the front, which ends the engine
            )
        return cls(process, *streams)

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.encode(message))

    async def receive(self) -> Message | None:
        """The next message, or None once the process has gone."""
        try:
            header = await self._reader.readexactly(messages.HEADER.size)
            return messages.decode(await self._reader.readexactly(*messages.HEADER.unpack(header)))
        except (asyncio.IncompleteReadError, OSError):
            return None

    async def exit_status(self) -> int:
        """Of a process that has closed its socket."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                await self._process.wait()
        return await self.kill()

    async def kill(self) -> int:
        if not self._killed:  # also if it has ended, since its own children may not have
            self._killed = True
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._writer.close()
        return await self._process.wait()


class ChildBackend:
    module: str  # run with `python -m`; it speaks protocol/ over the socket in its argv

    def __init__(self, settings: Settings, checkpoint: Checkpoint) -> None:
        self._settings, self._checkpoint = settings, checkpoint
        self._engine: _EngineProcess | None = None
        self._relay: asyncio.Task[None] | None = None
        self._streams: dict[str, asyncio.Queue[Output | Exception]] = {}
        self._stats = Stats()
        self._stopping = False
        self._death: str | None = None
        self._died = asyncio.Event()

    async def start(self) -> Capacity:
        """A fast path that kills or hangs the engine is left out of the next attempt."""
        disabled: frozenset[Trial] = frozenset()
        while not self._stopping:
            engine = self._engine = await _EngineProcess.spawn(self.module)
            if self._stopping:
                await engine.kill()
                break
            engine.send(Start(self._settings, self._checkpoint, disabled))
            suspect = None
            try:
                while isinstance(message := await self._receive(engine, bool(suspect)), Trying):
                    suspect = message.trial
            except EngineDeadError as error:
                if suspect is None or suspect.required or self._stopping:
                    raise await self._explain(error, suspect) from None
                suspect = _to_leave_out(suspect, disabled)
                log.warning("Starting again without %s, which did not work: %s", suspect, error)
                disabled |= {suspect}
                continue
            assert isinstance(message, Capacity)
            self._relay = asyncio.create_task(self._relay_updates(engine))
            return message
        raise StartupError("The server was stopped while the model was loading.")

    async def generate(
        self, request_id: str, prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Output, None]:
        if self._stopping:
            raise EngineStoppedError(_STOPPED)
        if self._death or not self._engine:
            raise EngineDeadError(self._death or "The engine has not started.")
        if sampling.adapter and all(a.name != sampling.adapter for a in self._checkpoint.adapters):
            raise RequestError(f"There is no adapter {sampling.adapter!r}.", param="model")
        stream = self._streams[request_id] = asyncio.Queue()
        self._engine.send(Submit(request_id, prompt, sampling))
        finished = False
        try:
            while not finished:
                result = await stream.get()
                if isinstance(result, Exception):
                    raise result
                finished = result.finish_reason is not None
                yield result
        finally:
            del self._streams[request_id]
            if not finished:
                self._engine.send(Cancel(request_id))

    def stats(self) -> Stats:
        return self._stats

    async def wait_until_dead(self) -> str:
        await self._died.wait()
        return self._death or ""

    async def stop(self) -> None:
        self._stopping = True
        if self._engine:
            await self._engine.kill()
        if self._relay:
            await self._relay

    async def _explain(self, error: EngineDeadError, during: Trial | None) -> StartupError:
        if isinstance(error, _ProcessEndedError) and error.status == -signal.SIGBUS:
            try:
                await asyncio.to_thread(read_headers, self._checkpoint.shards)
            except (StartupError, OSError) as damage:
                return StartupError(f"A shard changed while the model was loading. {damage}")
        return StartupError(f"The start failed in {during}. {error}" if during else str(error))

    async def _receive(self, engine: _EngineProcess, timed: bool) -> Message:
        """The engine's next message. If it fails, ends or hangs instead, no process is left."""
        seconds = self._settings.engine_timeout
        try:
            async with _waking_timeout(seconds) if timed else contextlib.nullcontext():
                message = await engine.receive()
        except TimeoutError:
            message = Failure(
                f"The engine hung: it was silent for {seconds:g} s. "
                "If its steps really take that long, raise --engine_timeout."
            )
        if message is None:
            raise _ProcessEndedError(await engine.exit_status())
        if isinstance(message, Failure):
            await engine.kill()
            raise EngineDeadError(message.message)
        return message

    async def _relay_updates(self, engine: _EngineProcess) -> None:
        try:
            while isinstance(update := await self._receive(engine, timed=True), Update):
                self._stats = update.stats
                for request_id, result in update.results:
                    if stream := self._streams.get(request_id):
                        stream.put_nowait(result.error() if isinstance(result, Failure) else result)
        except EngineDeadError as error:
            self._death = _STOPPED if self._stopping else str(error)
            kind = EngineStoppedError if self._stopping else EngineDeadError
            for stream in self._streams.values():
                stream.put_nowait(kind(self._death))
            if not self._stopping:
                self._died.set()


@contextlib.asynccontextmanager
async def _waking_timeout(seconds: float) -> AsyncIterator[None]:
    """Counts in ticks, so that any time for which this process is suspended costs just one."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(seconds / _TICKS, tick, left - 1)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds / _TICKS, tick, _TICKS - 1)
        try:
            yield
        finally:
            timer.cancel()


def _describe_ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL); if nobody did that, raise the pod's memory limit"
    if status == -signal.SIGBUS:
        return "died of SIGBUS: a file that it had mapped was cut short, or /dev/shm is full"
    return f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"


def _to_leave_out(trial: Trial, disabled: frozenset[Trial]) -> Trial:
    """If a second variant of a fast path is fatal, all may be."""
    is_second = trial.variant and any(each.name == trial.name for each in disabled)
    return Trial(trial.name) if is_second else trial
