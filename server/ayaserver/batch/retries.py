"""Tries a line again while the server fails on it."""

from collections.abc import Awaitable, Callable
from typing import Any

from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_exponential

FIRST_PAUSE = 0.25
# A 503 is known to pass. A 500 may be the model's answer to this line, such as NaN.
_TRIES = {500: 3, 503: 8}


async def retried(attempt: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    """The last reply of `attempt`, which gives a tuple that starts with the status."""
    retrying = AsyncRetrying(
        retry=retry_if_result(lambda reply: reply[0] in _TRIES),
        stop=lambda state: state.attempt_number >= _TRIES[last_reply(state)[0]],
        wait=wait_exponential(multiplier=FIRST_PAUSE),
        retry_error_callback=last_reply,
    )
    return await retrying(attempt, *arguments)


def last_reply(state: RetryCallState) -> Any:
    assert state.outcome
    return state.outcome.result()
