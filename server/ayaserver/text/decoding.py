"""Token ids to text, one token at a time."""

import re
from codecs import utf_8_decode
from collections.abc import Iterable

import tokenizers

_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
# Markers that say something: thinking, tool calls, and Cohere's verdicts.
_MEANINGFUL = re.compile(
    r"think|thought|reason|action|tool|function|call|python|\b(yes|no|good|bad)_token",
    re.IGNORECASE,
)


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE writes visible Latin-1 bytes as they are, and moves the rest past U+00FF."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    moved = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {chr(256 + i): b for i, b in enumerate(moved)}


_ALPHABET = _byte_level_alphabet()


def _is_turn_marker(name: str, template: str) -> bool:
    """Cohere flags few of its markers as special. Added words, indents and HTML tags are text."""
    in_template = name[:1] + name[-1:] in ("<>", "[]") and len(name) > 2 and name in template
    marker = in_template or (name.startswith("<|") and name.endswith("|>"))
    return marker and not _MEANINGFUL.search(name)


class Vocabulary:
    """The bytes that each token stands for, worked out on first use."""

    def __init__(self, tokenizer: tokenizers.Tokenizer, template: str = "") -> None:
        """`template` is the source of the chat templates, which shows what marks a turn."""
        added = tokenizer.get_added_tokens_decoder()
        self.special = frozenset(token for token, entry in added.items() if entry.special)
        names = {token: entry.content for token, entry in added.items()}
        # `skip_special_tokens` leaves these out.
        self.skipped = self.special | {t for t in names if _is_turn_marker(names[t], template)}
        # A grammar never takes these for their text.
        self.markers = self.special | {t for t in names if names[t][:1] + names[t][-1:] == "<>"}
        self._decode = tokenizer.decoder.decode if tokenizer.decoder else " ".join
        self._name = tokenizer.id_to_token
        self._byte_level = self._decode(["a", "Ġb"]) == "a b"
        # SentencePiece puts a space before a text's first word, which is no part of the text.
        self.adds_space = self._decode(["▁a"]) == "a"
        self._pieces = {token: name.encode() for token, name in names.items()}
        self._printables: dict[int, str] = {}

    def piece(self, token: int) -> bytes:
        """Empty for an id that the model has and its tokenizer lacks."""
        piece = self._pieces.get(token)
        if piece is None:
            piece = self._pieces[token] = self._spell(self._name(token))
        return piece

    def name(self, token: int) -> str:
        """As the tokenizer's file spells it."""
        return self._name(token) or self.printable(token)

    def printable(self, token: int) -> str:
        """A token's name in log-probabilities. Parts of characters get names that differ."""
        text = self._printables.get(token)
        if text is None:
            piece = self.piece(token)
            try:
                text = piece.decode() or f"token_id:{token}"
            except UnicodeDecodeError:
                text = "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
            self._printables[token] = text
        return text

    def _spell(self, name: str | None) -> bytes:
        if name is None:
            return b""
        if self._byte_level and all(letter in _ALPHABET for letter in name):
            return bytes(_ALPHABET[letter] for letter in name)
        if match := _BYTE_FALLBACK.fullmatch(name):
            return bytes.fromhex(match[1])
        # Decoders strip the first token's leading space, so another token goes first.
        return self._decode(["a", name])[1:].encode()


class Detokenizer:
    """Holds back the bytes of an unfinished character.

    tokenizers' `DecodeStream` cannot give up what it holds when a sequence ends, and decodes a run
    of invalid bytes again at every step.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        skip_special: bool,
        new_text: bool = False,
        kept: frozenset[int] = frozenset(),
    ) -> None:
        """With `new_text` the tokens start a text, else they continue one. `kept` always show."""
        self._drop_space = new_text and vocabulary.adds_space
        self._piece = vocabulary.piece
        self._skipped = vocabulary.skipped if skip_special else frozenset()
        self._kept = kept
        self._held = b""

    def add(self, token: int) -> str:
        if token in self._skipped and token not in self._kept:
            return ""
        data = self._held + self._piece(token)
        text, used = utf_8_decode(data, "replace", False)
        self._held = data[used:]
        if self._drop_space and text:
            self._drop_space, text = False, text.removeprefix(" ")
        return text

    def drop(self) -> None:
        """Forget a character that will never be finished."""
        self._held = b""

    def flush(self) -> str:
        held, self._held = self._held, b""
        return held.decode(errors="replace")

    def decode(self, tokens: Iterable[int]) -> tuple[str, list[int]]:
        """Return the tokens' whole text, and where in it each token starts."""
        parts, offsets, length = [], [], 0
        for token in tokens:
            offsets.append(length)
            parts.append(self.add(token))
            length += len(parts[-1])
        return "".join(parts) + self.flush(), offsets
