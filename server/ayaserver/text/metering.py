"""Bounds the time that a request's values can make a template spend. Jinja's sandbox does not."""

import time
from types import TracebackType

from ayaserver.errors import RequestError
from ayaserver.tasks import stop_if_cancelled

VARIABLE = "_budget"  # under this name, a metered template is given its `Budget`
_STEPS_A_LOOK = 32  # reading a thread's clock is a system call


def metered(source: str) -> str:
    """The same template, but each pass of a loop and each call of a macro asks the budget."""
    from jinja2 import Environment

    parts, tag = [], None
    for _, kind, text in Environment(keep_trailing_newline=True).lex(source):
        if kind == "block_begin":
            tag = None
        elif kind == "name":
            tag = tag or text
        elif kind == "block_end" and tag in ("for", "macro"):
            # Ends with the tag's own ending, which says what becomes of the white space after it.
            parts.append(f" %}}{{% if {VARIABLE} %}}{{% endif ")
        parts.append(text)
    return "".join(parts)


class OverBudgetError(RequestError):
    """No repair of the conversation is tried after this."""


class Budget:
    """Processor time for all renderings of one request. It runs inside `with`."""

    def __init__(self, seconds: float = 2.0) -> None:
        self._seconds, self._left = seconds, seconds
        self._deadline, self._steps = 0.0, 0

    def __enter__(self) -> None:
        self._deadline = time.thread_time() + self._left

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._left = self._deadline - time.thread_time()

    def __bool__(self) -> bool:
        """A test of truth, since a call from a template takes ten times as long."""
        self._steps += 1
        if self._steps % _STEPS_A_LOOK == 0:
            stop_if_cancelled()
            if time.thread_time() > self._deadline:
                raise OverBudgetError(
                    f"The model's chat template took over {self._seconds:.3g} s for this request. "
                    "Check that each of 'chat_template_kwargs' has the type that the template "
                    "expects, or send fewer messages, tools or documents.",
                    code="limit_exceeded",
                )
        return False
