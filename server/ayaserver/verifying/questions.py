"""What `verify` asks of the torch engine beyond generating, and the backend that carries it."""

import asyncio
from typing import Any, NamedTuple, cast

from msgspec import Struct

from ayaserver.backends.child import _EngineProcess
from ayaserver.backends.torch import TorchBackend
from ayaserver.errors import EngineDeadError
from ayaserver.protocol.messages import Message


class Question(Struct):
    """The name of a method of `Examiner`, and its arguments. The engine must have no requests."""

    method: str
    arguments: tuple[Any, ...]


class Answer(Struct):
    value: Any


class Working(Struct):
    """A long answer is on its way, so the engine has not hung."""


class Facts(NamedTuple):
    left_out: list[str]  # the fast paths that failed at the start
    tokens_beside_streams: int


class Repeats(NamedTuple):
    steps: int
    runs: int
    varying: list[str]  # the kinds of step whose results differed


class PlainLogprobs(NamedTuple):
    """Of each token after a sequence's first."""

    exact: list[list[float]]
    rounded: list[list[float]]


class ExaminedBackend(TorchBackend):
    module = "ayaserver.verifying.examiner"
    _answer: asyncio.Future[Any]

    async def ask(self, method: str, *arguments: object) -> Any:
        assert self._engine
        self._answer = asyncio.get_running_loop().create_future()
        self._engine.send(cast(Message, Question(method, arguments)))
        death = asyncio.create_task(self.wait_until_dead())
        await asyncio.wait((self._answer, death), return_when=asyncio.FIRST_COMPLETED)
        death.cancel()
        if not self._answer.done():
            raise EngineDeadError(await self.wait_until_dead())
        return self._answer.result()

    async def _receive(self, engine: _EngineProcess, timed: bool) -> Message:
        while True:
            message: object = await super()._receive(engine, timed)
            if isinstance(message, Answer):
                self._answer.set_result(message.value)
            elif not isinstance(message, Working):
                return cast(Message, message)
