"""Text to token ids, in bounded time and memory."""

from collections.abc import Callable
from functools import partial

import tokenizers

from ayaserver.tasks import stop_if_cancelled

_WINDOW = 2**18  # characters; tokenizing takes some hundred bytes of memory for each
_OVERLAP = 256

Encode = Callable[[str], list[int]]


class Tail(list[int]):
    """The last tokens of a text that has far more than anyone can use."""

    def __init__(self, token_ids: list[int], count_all: Callable[[], int]) -> None:
        super().__init__(token_ids)
        self.count_all = count_all


def encode(
    tokenizer: tokenizers.Tokenizer, text: str, add_special_tokens: bool, usable: int | None
) -> list[int]:
    """Return the text's tokens, or a `Tail` of at least twice the `usable` number."""

    def tokens(part: str) -> list[int]:
        stop_if_cancelled()
        # Unlike `encode`, this lets other threads run.
        return tokenizer.encode_batch_fast([part], add_special_tokens=add_special_tokens)[0].ids

    window = _WINDOW
    while usable and window < len(text):
        tail = tokens(text[-window:])
        if len(tail) > 2 * usable:  # so the cut lies far from any token that is used
            return Tail(tail, partial(_count, tokens, text))
        window *= 2
    return tokens(text)


def whole_length(token_ids: list[int]) -> int:
    return token_ids.count_all() if isinstance(token_ids, Tail) else len(token_ids)


def _count(tokens: Encode, text: str) -> int:
    """Each window counts for what it adds to the text before it, so a cut makes no new token."""
    count = len(tokens(""))
    for start in range(0, len(text), _WINDOW):
        before = text[max(0, start - _OVERLAP) : start]
        count += len(tokens(before + text[start : start + _WINDOW])) - len(tokens(before))
    return count


def encode_in_place(tokens: Encode, text: str, before: str = "") -> list[int]:
    """The tokens of a text that follows another. Alone, SentencePiece would put a space first.

    Where it would merge with what comes `before`, a line break stands in for that.
    """
    for context in filter(None, (before, "\n")):
        start, both = tokens(context), tokens(context + text)
        if both[: len(start)] == start:
            return both[len(start) :]
    return tokens(text)


def offsets(
    tokenizer: tokenizers.Tokenizer, text: str, add_special_tokens: bool
) -> list[tuple[int, int]]:
    """Where in the text each token starts and ends. Together they cover all of it."""
    [encoding] = tokenizer.encode_batch([text], add_special_tokens=add_special_tokens)
    spans = encoding.offsets
    written = [index for index, part in enumerate(encoding.sequence_ids) if part is not None]
    # The tokenizer's own leave gaps. A space that it trims belongs to the next token, and an
    # accent that it composes to the one before.
    moved_ends, covered = {}, 0
    for index in written:
        start, end = spans[index]
        if start > covered:
            start = moved_ends[covered] = covered and covered + len(text[covered:start].rstrip())
        covered = max(end, covered)
        spans[index] = start, covered
    moved_ends[covered] = len(text)
    for index in written:
        start, end = spans[index]
        spans[index] = start, moved_ends.get(end, end)
    after = written[-1] + 1 if written else len(spans)
    return spans[:after] + [(len(text), len(text))] * (len(spans) - after)
