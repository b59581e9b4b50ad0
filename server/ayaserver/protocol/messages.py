"""What the front and the engine tell each other, as length-prefixed pickles on a private socket."""

import pickle
import struct
from typing import Any

from msgspec import Struct

from ayaserver.contract import Capacity, Output, Sampling, Stats
from ayaserver.errors import GenerationError, RequestError
from ayaserver.settings import Settings

HEADER = struct.Struct("<I")
HEARTBEAT_SECONDS = 0.25  # how often an idle engine sends an `Update`


class Trial(Struct, frozen=True):
    """Work of the start that may kill or hang the engine. Most are attempts at a fast path."""

    name: str
    variant: str = ""  # as words that follow the name, such as "for 16 tokens"
    card: str = ""  # the kind of card for which the outcome counts
    required: bool = False  # the start cannot go on without it

    def __str__(self) -> str:
        return " ".join(filter(None, (self.name, self.variant, self.card and f"on {self.card}")))

    def covers(self, other: "Trial") -> bool:
        """Without a variant or a card, a trial stands for all of them."""
        same_variant, same_card = self.variant in ("", other.variant), self.card in ("", other.card)
        return self.name == other.name and same_variant and same_card


SELF_CHECK = Trial("the self-check", required=True)


class Start(Struct):
    settings: Settings
    checkpoint: Any  # a `Checkpoint`, which this layer only carries
    disabled: frozenset[Trial]  # those that killed an earlier engine


class Submit(Struct):
    request_id: str
    prompt: list[int]
    sampling: Sampling


class Cancel(Struct):
    request_id: str


class Trying(Struct):
    """If the engine dies before its next message, this trial is to blame."""

    trial: Trial | None


class Failure(Struct):
    """Ends the start-up or, inside an `Update`, one request."""

    message: str
    bad_param: str | None = None  # set if one of the request's fields could not be honoured
    code: str | None = None
    status: int = 400  # counts only with `bad_param`

    @classmethod
    def of(cls, error: RequestError | GenerationError) -> "Failure":
        if isinstance(error, RequestError):
            return cls(str(error), error.param, error.code, error.status)
        return cls(str(error))

    def error(self) -> RequestError | GenerationError:
        if not self.bad_param:
            return GenerationError(self.message)
        return RequestError(self.message, status=self.status, param=self.bad_param, code=self.code)


class Update(Struct):
    """Sent after each step, and regularly when idle, so that silence means a hang."""

    results: list[tuple[str, Output | Failure]]
    stats: Stats


Message = Start | Submit | Cancel | Trying | Failure | Capacity | Update


def encode(message: Message) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body


def decode(body: bytes) -> Message:
    message: Message = pickle.loads(body)
    return message
