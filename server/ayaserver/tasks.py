"""The one way to end asyncio tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any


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
