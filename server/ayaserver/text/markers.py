"""Tokenizes a rendered chat, such that only the template can have written a marker token."""

import secrets
from collections.abc import Callable
from typing import Any, TypeVar

import tokenizers
from tokenizers import AddedToken

from ayaserver.text.encoding import encode

T = TypeVar("T")


class MarkerSafeEncoder:
    """A copy of the tokenizer that knows the markers only by secret aliases.

    A marker that the template wrote is swapped for its alias. One that came from a request stays
    as it was typed, which to the copy is plain text, however it is normalised.
    """

    def __init__(self, original: tokenizers.Tokenizer, templates: str) -> None:
        self.secret = secrets.token_hex(8)
        self._copy = tokenizers.Tokenizer(original.model)  # shares the vocabulary
        self._copy.normalizer = original.normalizer
        self._copy.pre_tokenizer = original.pre_tokenizer

        added = original.get_added_tokens_decoder()
        self._aliases = {
            entry.content: f"<|{self.secret}:{token}|>"
            for token, entry in sorted(added.items(), key=lambda item: -len(item[1].content))
            if _is_marker(entry, templates)
        }
        renamed = {token: self._rename(entry) for token, entry in added.items()}
        self._copy.add_tokens(list(renamed.values()))
        self._original_ids = {
            self._copy.token_to_id(entry.content): token for token, entry in renamed.items()
        }

    def escape(self, value: T) -> T:
        """Break up each marker in JSON's texts and keys, lest it be taken for the template's."""
        texts: list[str] = []
        _map_texts(value, texts.append)
        # Searched as one text, since there may be a thousand markers and a million texts.
        separator = f"\0{self.secret}\0"
        joined = escaped = separator.join(texts)
        for marker in self._aliases:
            while marker in escaped:
                escaped = escaped.replace(marker, f"{marker[0]}({self.secret}){marker[1:]}")
        if escaped is joined:
            return value
        parts = iter(escaped.split(separator))
        return _map_texts(value, lambda _: next(parts))

    def unescape(self, text: str) -> str:
        return text.replace(f"({self.secret})", "")

    def encode(self, text: str, usable: int | None) -> list[int]:
        for marker, alias in self._aliases.items():
            text = text.replace(marker, alias)
        token_ids = encode(self._copy, self.unescape(text), False, usable)
        token_ids[:] = [self._original_ids.get(token, token) for token in token_ids]
        return token_ids

    def _rename(self, entry: AddedToken) -> AddedToken:
        return AddedToken(
            self._aliases.get(entry.content, entry.content),
            single_word=entry.single_word,
            lstrip=entry.lstrip,
            rstrip=entry.rstrip,
            normalized=entry.normalized,
        )


def _is_marker(entry: AddedToken, templates: str) -> bool:
    """Cohere's turn markers are not flagged as special; added words and indents are text."""
    name = entry.content
    if len(name) < 2 or name.isspace():
        return False
    in_template = name in templates and not name.strip().isalnum()
    return entry.special or in_template or (name.startswith("<|") and name.endswith("|>"))


def _map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return value
