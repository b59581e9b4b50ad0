"""The one way to end asyncio tasks, and the work that they have given to threads."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

# In a worker thread: set once nobody waits for its result.
CANCELLED: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


def stop_if_cancelled() -> None:
    """A thread cannot be stopped from outside, so long work calls this now and then."""
    if (cancelled := CANCELLED.get()) and cancelled.is_set():
        raise asyncio.CancelledError


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    """Cancel what still runs, and wait for its clean-up. Their errors are dropped."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def cancelling(*tasks: asyncio.Future[Any]) -> AsyncIterator[None]:
    """`cancel` these at the end of the block."""
    try:
        yield
    finally:
        await cancel(*tasks)
