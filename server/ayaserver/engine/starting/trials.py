"""Tries a fast path. What fails costs speed and one log line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from ayaserver.kernels.checking.compare import summary
from ayaserver.logs import log
from ayaserver.protocol.messages import Trial

T = TypeVar("T")


class Trials:
    """Names each attempt to the front, which starts a new engine without it if this one dies."""

    def __init__(
        self,
        disabled: frozenset[Trial],
        announce: Callable[[Trial | None], None],
        on_failure: Callable[[Trial], None] = lambda trial: None,
    ) -> None:
        self._disabled, self._announce, self._on_failure = set(disabled), announce, on_failure

    def attempt(
        self, name: str, work: Callable[[], T], *, variant: str = "", card: str = ""
    ) -> T | None:
        """The result of `work`, or None if it fails, or has failed before."""
        trial = Trial(name, variant, card)
        if any(disabled.covers(trial) for disabled in self._disabled):
            return None
        self._announce(trial)
        result = failure = None
        try:
            result = work()
        except Exception as error:
            failure = summary(error)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # raises, with the blame still here, if the context is lost
        if failure:
            self._disabled.add(trial)
            self._on_failure(trial)
            log.warning(
                "Going on more slowly without %s: %s. See `ayaserver doctor`.", trial, failure
            )
        self._announce(None)
        return result

    @contextmanager
    def timed(self, trial: Trial) -> Iterator[None]:
        """Work that the start cannot go on without, but that must not hang either."""
        self._announce(trial)
        yield
        self._announce(None)
