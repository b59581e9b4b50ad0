"""Feeds a request's deltas to its writer."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from ayaserver.api import executors
from ayaserver.api.deltas import Delta, joined
from ayaserver.api.wire import Writer


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The work begins when the reply is read, and is cancelled when the reading ends."""

    stream: bool
    writer: Writer
    deltas: AsyncGenerator[Delta, None]

    async def parts(self) -> AsyncGenerator[bytes, None]:
        """Yield a stream's events, or else the whole reply.

        Nothing is yielded before the backend's first output, so that whatever is wrong with a
        request can still get its own status.
        """
        if not self.stream:
            yield await self.whole()
            return
        async with aclosing(self.deltas):
            async for delta in self.deltas:
                if executor := executors.for_logprobs(len(delta.scored or ())):
                    yield await executors.run(executor, self.writer.events, delta)
                else:
                    yield self.writer.events(delta)
        yield self.writer.ending()

    async def whole(self) -> bytes:
        unfinished: dict[int, list[Delta]] = defaultdict(list)
        finished = {}
        async with aclosing(self.deltas):
            async for delta in self.deltas:
                unfinished[delta.index].append(delta)
                if delta.finish_reason is not None:
                    parts = unfinished.pop(delta.index)
                    executor = executors.for_logprobs(sum(len(p.scored or ()) for p in parts))
                    finished[delta.index] = await executors.run(executor, self._choice, parts)
        return self.writer.whole([finished[index] for index in sorted(finished)])

    def _choice(self, deltas: list[Delta]) -> object:
        return self.writer.choice(joined(deltas))
