"""What an engine, the supervisor and a worker tell each other, and what a grammar may cost."""

import socket
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

# docs/api.md lists the same figures.
CPU_SECONDS = 2  # for the trial, and later for each `MASKS_A_DEADLINE` masks
# These are on the clock, so the machine's load decides too, and to miss one is a transient failure.
TRIAL_SECONDS = 4
SLOW_TRIAL_SECONDS = 20  # from when a trial's priority is lowered, for it to reach `CPU_SECONDS`
# A frozen worker heeds no timer of its own, so the engine gives up on one that is this silent.
SILENT_TRIAL_SECONDS, SILENT_JOB_SECONDS = 30, 10
MASKS_A_DEADLINE = 16
WORKER_BYTES = 512 * 2**20
TOTAL_BYTES = 768 * 2**20  # of all workers
WORKERS = 256

MASKS_AT_ONCE = 64
ROWS = 1024  # masks in the memory that a worker shares with the engine
SPARE_WORDS = 128  # at the end of each of those: a tokenizer may know more tokens than its model
_MESSAGE_BYTES = 2**17
# These keep a job, and its answer, within one message.
MOVES, TOKENS, CLOSED, PROBLEM_BYTES = 256, 2**14, 1024, 400


class Source(NamedTuple):
    """A grammar. It reaches its worker in the shared memory, so sending it never blocks."""

    text: str
    is_schema: bool


class Owner(NamedTuple):
    """Whose sequence follows a grammar."""

    key: str = ""
    priority: int = 0


NOBODY = Owner()


class Move(Struct, array_like=True):
    """Take one sequence past `tokens`, and write its masks from there along `draft`."""

    sequence: int
    tokens: list[int]
    draft: tuple[int, ...]
    ends: tuple[int, ...]  # the tokens that may end the answer, where the grammar may end


class MaskJob(Struct, tag=True):
    moves: list[Move]  # each has a row, and one more for each token of its draft
    closed: list[int]


class Done(Struct, tag=True):
    """Answers a job. The first, which is empty, says that the trial went well."""

    results: list[int | str]  # for each move, the number of its masks or why there is none
    mask_seconds: float  # for one mask, at worst so far


class Refusal(Struct, tag=True, frozen=True):
    """Why a worker has ended, or could not start. It is its last message."""

    problem: str
    transient: bool = False  # no fault of the grammar, so another try might go better


_MESSAGES = msgspec.msgpack.Decoder(MaskJob | Done | Refusal)


def mask_words(vocab_size: int) -> int:
    return -(-vocab_size // 32)


def pair() -> tuple[socket.socket, socket.socket]:
    """Messages arrive whole or not at all, even from a process that is killed."""
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(connection: socket.socket, message: MaskJob | Done | Refusal) -> None:
    connection.send(msgspec.msgpack.encode(message), socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Any:
    """The next message, or None if the other side has gone."""
    try:
        data = connection.recv(_MESSAGE_BYTES)
    except ConnectionResetError:  # said once if it left a message unread, ahead of its last message
        data = connection.recv(_MESSAGE_BYTES)
    return _MESSAGES.decode(data) if data else None
