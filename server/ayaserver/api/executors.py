"""Threads for work that would stall the event loop.

Each kind of work has an executor of its own, so that it holds up neither ordinary requests nor, by
crowding the interpreter's lock, the loop. In place of an executor, `None` is the loop itself.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ayaserver.api.callers import CALLER
from ayaserver.api.request import Chat, Request

T = TypeVar("T")

ORDINARY = ThreadPoolExecutor(2, "ordinary")
LARGE_BODIES = ThreadPoolExecutor(1, "large-bodies")
LOGPROBS = ThreadPoolExecutor(1, "logprobs")

_FEW_TOKENS = 64  # this many are echoed or scored in less time than the wait for a thread can take
_FEW_RESULTS = 16
_PLACES_A_KEY = 3  # enough to keep an executor busy, and few for another key to wait behind
_places: WeakValueDictionary[tuple[Executor, str], asyncio.Semaphore] = WeakValueDictionary()


def for_body(size: int) -> Executor | None:
    if size <= 8 * 2**10:
        return None
    return ORDINARY if size <= 256 * 2**10 else LARGE_BODIES


def for_prompt(request: Request, usual: Executor | None) -> Executor | None:
    """Where to render and tokenize a request whose body was read in `usual`."""
    if request.truncation_side or request.score_labels:  # these tokenize many times
        usual = usual or ORDINARY
    if not isinstance(chat := request.input, Chat):
        return usual
    # Templates walk through JSON slowly, and Cohere's searches the whole chat for each result.
    if sum(message.role == "tool" for message in chat.messages) > _FEW_RESULTS:
        return LARGE_BODIES
    has_calls = any(message.calls for message in chat.messages)
    has_json = has_calls or chat.tools.definitions or chat.documents or chat.variables
    return usual or (ORDINARY if has_json else None)


def for_logprobs(tokens: int) -> Executor | None:
    return LOGPROBS if tokens > _FEW_TOKENS else None


async def run(executor: Executor | None, work: Callable[..., T], *arguments: Any) -> T:
    if executor is None:
        return work(*arguments)
    async with _places.setdefault((executor, CALLER.get().name), asyncio.Semaphore(_PLACES_A_KEY)):
        return await asyncio.get_running_loop().run_in_executor(executor, work, *arguments)
