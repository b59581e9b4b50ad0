"""A prompt as the start of its answer's text."""

from ayaserver.text.decoding import Detokenizer, Vocabulary


def echo(vocabulary: Vocabulary, token_ids: list[int], text: str | None) -> tuple[str, list[int]]:
    """The prompt's text, as it was sent if it was one, and where in it each token starts."""
    decoder = Detokenizer(vocabulary, skip_special=False, new_text=text is None)
    spelled, offsets = decoder.decode(token_ids)
    if text is None:
        return spelled, offsets
    added = _added_length(vocabulary, token_ids[0], spelled, text)
    return text, [min(max(0, offset - added), len(text)) for offset in offsets]


def _added_length(vocabulary: Vocabulary, first: int, spelled: str, text: str) -> int:
    """What the tokenizer put first, such as BOS, takes no room in the echoed text."""
    if text in spelled:
        return spelled.rfind(text)
    name = vocabulary.printable(first)  # the text was normalised, as Aya's tokenizer does
    return len(name) if first in vocabulary.special and not text.startswith(name) else 0
