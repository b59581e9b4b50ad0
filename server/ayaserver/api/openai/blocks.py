"""An answer as a list of blocks, as the Responses API and Anthropic's messages give it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from ayaserver.api.deltas import Delta
from ayaserver.api.openai.shared import SharedBody
from ayaserver.api.openai.writer import encode
from ayaserver.api.refusals import unsupported
from ayaserver.api.wire import ReplyContext
from ayaserver.text.answer import Call

Kind = Literal["reasoning", "text", "call"]


class Block(Struct):
    """A run of reasoning or of text, or one call's arguments."""

    index: int
    kind: Kind
    call: Call | None
    pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)


def require_one_answer(body: SharedBody) -> None:
    for name, asked in {"n": body.n > 1, "score_labels": body.score_labels}.items():
        if asked:
            raise unsupported(name, "Use the chat completions route.")


class BlockWriter(ABC):
    """In a stream, each block is opened, grows and is closed before the next one begins."""

    def __init__(self, context: ReplyContext) -> None:
        self._context = context
        self._blocks: list[Block] = []
        self._started = False
        self._last = Delta(index=0, text="", finish_reason=None)

    def choice(self, answer: Delta) -> bytes:
        self._last = answer
        for kind, call, piece in self._pieces(answer):
            self._blocks.append(Block(len(self._blocks), kind, call, [piece]))
        return encode(self._reply())

    def whole(self, choices: Sequence[Any]) -> bytes:
        return choices[0]

    def events(self, delta: Delta) -> bytes:
        events = [] if self._started else [self._start()]
        self._started = True
        for kind, call, piece in self._pieces(delta):
            if not self._continues(kind, call):
                events += map(self._close, self._blocks[-1:])
                self._blocks.append(Block(len(self._blocks), kind, call))
                events.append(self._open(self._blocks[-1]))
            if piece:
                self._blocks[-1].pieces.append(piece)
                events.append(self._grow(self._blocks[-1], piece))
        self._last = delta
        return b"".join(events)

    def ending(self) -> bytes:
        return self._close(self._blocks[-1]) + self._end()

    def _pieces(self, delta: Delta) -> list[tuple[Kind, Call | None, str]]:
        pieces: list[tuple[Kind, Call | None, str]] = [
            ("reasoning", None, delta.reasoning),
            ("text", None, delta.text),
            *(("call", call, call.arguments) for call in delta.calls),
        ]
        if delta.finish_reason and not (self._blocks or delta.reasoning or delta.calls):
            return [pieces[1]]  # even if it is empty: clients expect a first block
        if delta.finish_reason == "length" and not delta.in_call:
            pieces.append(pieces.pop(1))  # the text is what was cut, and only a last block may be
        # The end of a call that is under way came before any text in the same delta.
        pieces.sort(key=lambda each: not (each[1] and self._continues("call", each[1])))
        return [(kind, call, piece) for kind, call, piece in pieces if piece or call]

    def _continues(self, kind: Kind, call: Call | None) -> bool:
        if not self._blocks:
            return False
        last = self._blocks[-1]
        return last.call.index == call.index if last.call and call else last.kind == kind

    @abstractmethod
    def _reply(self) -> dict[str, Any]:
        """The whole reply, with the blocks so far."""

    @abstractmethod
    def _start(self) -> bytes: ...

    @abstractmethod
    def _open(self, block: Block) -> bytes: ...

    @abstractmethod
    def _grow(self, block: Block, piece: str) -> bytes: ...

    @abstractmethod
    def _close(self, block: Block) -> bytes: ...

    @abstractmethod
    def _end(self) -> bytes: ...
