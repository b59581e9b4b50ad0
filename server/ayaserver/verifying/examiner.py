"""The engine process of `verify`. It serves as usual, and between requests it answers questions."""

import sys
from collections.abc import Callable
from queue import SimpleQueue
from typing import cast

import torch

from ayaserver import logs
from ayaserver.engine.core import Engine
from ayaserver.engine.ending import ending_the_process
from ayaserver.engine.loop import Loop
from ayaserver.engine.starting.start import start_engine
from ayaserver.grammars.pool import Pool
from ayaserver.protocol.link import Link
from ayaserver.protocol.messages import Message, Start, Trial, Trying
from ayaserver.verifying.peaks import Peaks
from ayaserver.verifying.plain import plain_logprobs
from ayaserver.verifying.questions import Answer, Facts, PlainLogprobs, Question, Repeats, Working
from ayaserver.verifying.repeating import repeat_steps


class Examiner:
    def __init__(
        self, engine: Engine, peaks: Peaks, left_out: set[Trial], beat: Callable[[], None]
    ) -> None:
        self._engine, self._peaks, self._left_out, self._beat = engine, peaks, left_out, beat

    def answer(self, question: Question) -> Answer:
        while self._engine.busy:  # with the last step of cancelled requests
            self._engine.step()
        with torch.inference_mode():
            return Answer(getattr(self, question.method)(*question.arguments))

    def facts(self) -> Facts:
        return Facts(sorted(map(str, self._left_out)), self._engine.scheduler.token_budget.short)

    def peak_bytes(self) -> dict[str, int]:
        return self._peaks.read()

    def repeat(self, prompt: list[int]) -> Repeats:
        return repeat_steps(self._engine, prompt, self._beat)

    def plain(self, sequences: list[list[int]], kv_cache_dtype: str) -> PlainLogprobs:
        return plain_logprobs(self._engine.runner.decoder, sequences, kv_cache_dtype, self._beat)


class _Inbox(SimpleQueue[object]):
    """Gives the loop the front's messages, and answers questions on the loop's thread."""

    def __init__(self, link: Link, examiner: Examiner) -> None:
        self._link, self._examiner = link, examiner

    def get(self, block: bool = True, timeout: float | None = None) -> object:
        while isinstance(message := self._link.inbox.get(block, timeout), Question):
            self._link.send(cast(Message, self._examiner.answer(message)))
        return message


def main() -> None:
    link = Link(int(sys.argv[1]))
    start = link.inbox.get()
    assert isinstance(start, Start)
    logs.configure(start.settings.log_format, start.settings.log_level)
    with ending_the_process(link):
        grammars, peaks = Pool.for_checkpoint(start.checkpoint), Peaks()
        left_out = set(start.disabled)
        engine, capacity = start_engine(start, lambda trial: link.send(Trying(trial)), left_out.add)
        peaks.watch(engine.runner.decoder.kernels)
        examiner = Examiner(engine, peaks, left_out, lambda: link.send(cast(Message, Working())))
        link.send(capacity)
        Loop(engine, start.checkpoint, _Inbox(link, examiner), link.send, grammars).run()


if __name__ == "__main__":
    main()
