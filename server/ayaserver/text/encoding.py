"""Text to token ids, in bounded time and memory."""

import tokenizers

_WINDOW = 2**18  # characters; tokenizing takes some hundred bytes of memory for each


class Tail(list[int]):
    """The last tokens of a text that has far more than anyone can use."""


def encode(
    tokenizer: tokenizers.Tokenizer, text: str, add_special_tokens: bool, usable: int | None
) -> list[int]:
    """Return the text's tokens, or a `Tail` of at least twice the `usable` number."""

    def tokens(part: str) -> list[int]:
        # Unlike `encode`, this lets other threads run.
        return tokenizer.encode_batch_fast([part], add_special_tokens=add_special_tokens)[0].ids

    window = _WINDOW
    while usable and window < len(text):
        tail = tokens(text[-window:])
        if len(tail) > 2 * usable:  # so the cut lies far from any token that is used
            return Tail(tail)
        window *= 2
    return tokens(text)
