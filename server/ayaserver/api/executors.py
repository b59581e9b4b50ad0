"""Threads for work that would stall the event loop.

Each kind of work has an executor of its own, so that it holds up neither ordinary requests nor, by
crowding the interpreter's lock, the loop. In place of an executor, `None` is the loop itself.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ayaserver.api.callers import CALLER
from ayaserver.api.request import Chat, Request
from ayaserver.tasks import CANCELLED

T = TypeVar("T")

# One request takes one thread, so it stalls no other. One key leaves a thread to the other keys.
_THREADS_A_KEY = 2
ORDINARY = ThreadPoolExecutor(_THREADS_A_KEY + 1, "ordinary")
LARGE_BODIES = ThreadPoolExecutor(_THREADS_A_KEY + 1, "large-bodies")
LOGPROBS = ThreadPoolExecutor(1, "logprobs")

_FEW_TOKENS = 64  # this many are echoed or scored in less time than the wait for a thread can take
_FEW_RESULTS = 16
_places: WeakValueDictionary[tuple[object, ...], asyncio.Semaphore] = WeakValueDictionary()


def for_body(size: int) -> Executor | None:
    if size <= 8 * 2**10:
        return None
    return ORDINARY if size <= 256 * 2**10 else LARGE_BODIES


def for_prompt(request: Request, usual: Executor | None) -> Executor | None:
    """Where to render and tokenize a request whose body was read in `usual`."""
    if request.truncate_prompt_tokens or request.score_labels:  # these tokenize many times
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
    """Once this is cancelled, the work never starts, or ends at its next `stop_if_cancelled`."""
    if executor is None:
        return work(*arguments)
    whose = asyncio.get_running_loop(), executor, CALLER.get().name
    places = _places.setdefault(whose, asyncio.Semaphore(_THREADS_A_KEY))
    await places.acquire()
    context, cancelled = contextvars.copy_context(), threading.Event()
    context.run(CANCELLED.set, cancelled)
    submitted = executor.submit(context.run, work, *arguments)
    # The place is held until the thread is free, or a client could take all by hanging up.
    ended = asyncio.wrap_future(submitted)
    ended.add_done_callback(lambda _: places.release())
    try:
        await asyncio.wait([ended])
        return ended.result()
    finally:
        cancelled.set()
        submitted.cancel()
        ended.add_done_callback(lambda _: ended.cancelled() or ended.exception())  # not to log it
