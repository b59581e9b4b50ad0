"""The model's tokenizer for llguidance, which also uses it to spell text that a grammar forces.

Those tokens must give the text back byte for byte, so every step that would change it is left out.
"""

from typing import Any

import msgspec
from llguidance import LLTokenizer

from ayaserver.grammars import wire

_Part = dict[str, Any]


def make_tokenizer(text: str, vocab_size: int, eos: int | None) -> LLTokenizer:
    """Without `eos`, llguidance looks for one of the usual names."""
    parts = msgspec.json.decode(text, type=dict[str, msgspec.Raw])

    def read(name: str) -> Any:
        return msgspec.json.decode(parts[name]) if name in parts else None

    splitters = [_without_prefix(step) for step in _steps(read("pre_tokenizer"), "pretokenizers")]
    spaces = [step for step in _steps(read("normalizer"), "normalizers") if _spells_spaces(step)]
    keeps_spaces = {"lstrip": False, "rstrip": False}
    exact = parts | {
        "normalizer": {"type": "Sequence", "normalizers": spaces},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "added_tokens": [token | keeps_spaces for token in read("added_tokens") or []],
        "truncation": None,
        "padding": None,
    }
    size = vocab_size + 32 * wire.SPARE_WORDS
    return LLTokenizer(msgspec.json.encode(exact).decode(), n_vocab=size, eos_token=eos)


def _steps(part: _Part | None, members: str) -> list[_Part]:
    if part and members in part:
        return [step for member in part[members] for step in _steps(member, members)]
    return [part] if part else []


def _spells_spaces(step: _Part) -> bool:
    """SentencePiece's vocabularies have a sign for a space, which the decoder turns back."""
    return (step.get("pattern"), step.get("content")) == ({"String": " "}, "\u2581")


def _without_prefix(step: _Part) -> _Part:
    """llguidance itself does this for SentencePiece's kind."""
    return step | {"add_prefix_space": False} if step.get("type") == "ByteLevel" else step
