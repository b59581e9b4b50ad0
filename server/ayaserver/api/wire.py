"""What a wire format consists of: a reader into `Request`, and a writer from `Delta`s."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from ayaserver.api.deltas import Delta, Usage
from ayaserver.api.request import Request
from ayaserver.contract import Sampling
from ayaserver.errors import RequestError
from ayaserver.text.decoding import Vocabulary


@dataclass(frozen=True, kw_only=True)
class ReplyContext:
    """What a writer knows besides the body and the deltas."""

    id: str
    model: str
    system_fingerprint: str = ""  # of the weights and settings that answer
    sampling: Sampling  # of the first choice
    vocabulary: Vocabulary
    usage: Callable[[], Usage]  # so far


class Writer(Protocol):
    """Writes one reply: whole with `choice` and `whole`, or streamed with the other three."""

    def choice(self, answer: Delta) -> Any:
        """A finished choice's part of the reply. This may be called in a thread."""

    def whole(self, choices: Sequence[Any]) -> bytes:
        """The reply, from what `choice` returned, in the choices' order."""

    def events(self, delta: Delta) -> bytes:
        """The events for a delta, after any that open the stream. This may run in a thread."""

    def ending(self) -> bytes:
        """The events after the last delta."""

    def failure(self, error: RequestError) -> bytes:
        """The events that end a stream which has failed."""


MakeWriter = Callable[[ReplyContext], Writer]


@dataclass(frozen=True, kw_only=True)
class WireFormat:
    id_prefix: str
    # The writer comes from the reader, since a body also says how its reply is to be written.
    read: Callable[[dict[str, Any]], tuple[Request, MakeWriter]]
    error_body: Callable[[RequestError], dict[str, Any]]


def json_line(value: object) -> bytes:
    """JSON that is one line also to `str.splitlines`, which knows more line ends than JSON does."""
    data = msgspec.json.encode(value)
    if not data.isascii():
        for separator in "\x85\u2028\u2029":
            data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return data
