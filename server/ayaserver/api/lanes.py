"""Threads for work that would stall the event loop.

Each kind of work takes turns in a lane of its own, so that it holds up neither ordinary requests
nor, by crowding the interpreter's lock, the loop.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

ORDINARY = ThreadPoolExecutor(2, "ordinary")
LARGE_BODIES = ThreadPoolExecutor(1, "large-bodies")
SCHEMAS = ThreadPoolExecutor(1, "schemas")
LOGPROBS = ThreadPoolExecutor(1, "logprobs")

FEW_TOKENS = 64  # this many are echoed or scored in less time than a turn in a thread can take


def for_body(size: int) -> ThreadPoolExecutor | None:
    if size <= 8 * 2**10:
        return None
    return ORDINARY if size <= 256 * 2**10 else LARGE_BODIES


async def run(lane: ThreadPoolExecutor | None, work: Callable[..., T], *arguments: Any) -> T:
    """Without a lane, the work is done at once."""
    if lane is None:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(lane, work, *arguments)
