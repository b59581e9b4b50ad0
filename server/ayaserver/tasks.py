"""The one way to end asyncio tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def cancelling(*tasks: asyncio.Future[Any]) -> AsyncIterator[None]:
    """Cancel what still runs at the end of the block, and wait for its clean-up."""
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
