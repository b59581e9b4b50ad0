"""Messages to token ids, such that only the template can write a marker token."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

import tokenizers
from tokenizers import AddedToken

from ayaserver.errors import RequestError
from ayaserver.text.encoding import encode

Turn = dict[str, str]  # "role", "content", and perhaps "name"


class ChatTemplate:
    """Tokenizes chats with a twin of the tokenizer that knows the markers only by secret aliases.

    A marker that the template wrote is swapped for its alias. One that came from a message stays
    as it was typed, which to the twin is plain text, however it is normalised.
    """

    def __init__(self, pretrained: Any) -> None:
        self._pretrained = pretrained
        self._source: str = pretrained.get_chat_template()
        self._secret = secrets.token_hex(8)
        original = pretrained.backend_tokenizer
        self._twin = tokenizers.Tokenizer(original.model)  # shares the vocabulary
        self._twin.normalizer = original.normalizer
        self._twin.pre_tokenizer = original.pre_tokenizer

        added = original.get_added_tokens_decoder()
        self._aliases = {
            entry.content: f"<|{self._secret}:{token}|>"
            for token, entry in sorted(added.items(), key=lambda item: -len(item[1].content))
            if self._is_marker(entry)
        }
        renamed = {token: self._rename(entry) for token, entry in added.items()}
        self._twin.add_tokens(list(renamed.values()))
        self._original_ids = {
            self._twin.token_to_id(entry.content): token for token, entry in renamed.items()
        }

    def encode(
        self,
        turns: Sequence[Turn],
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        usable: int | None = None,
    ) -> list[int]:
        options = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
        }
        self._require_every_turn(turns, options)
        escaped = [{key: self._escape(value) for key, value in turn.items()} for turn in turns]
        text = self._render(escaped, options)
        for marker, alias in self._aliases.items():
            text = text.replace(marker, alias)
        text = text.replace(f"({self._secret})", "")
        token_ids = encode(self._twin, text, False, usable)
        token_ids[:] = [self._original_ids.get(token, token) for token in token_ids]
        return token_ids

    def _is_marker(self, entry: AddedToken) -> bool:
        """Cohere's turn markers are not flagged as special; added words and indents are text."""
        name = entry.content
        if len(name) < 2 or name.isspace():
            return False
        in_template = name in self._source and not name.strip().isalnum()
        return entry.special or in_template or (name.startswith("<|") and name.endswith("|>"))

    def _rename(self, entry: AddedToken) -> AddedToken:
        return AddedToken(
            self._aliases.get(entry.content, entry.content),
            single_word=entry.single_word,
            lstrip=entry.lstrip,
            rstrip=entry.rstrip,
            normalized=entry.normalized,
        )

    def _escape(self, text: str) -> str:
        """Break up each marker, so that it is not taken for one of the template's."""
        for marker in self._aliases:
            while marker in text:
                text = text.replace(marker, f"{marker[0]}({self._secret}){marker[1:]}")
        return text

    def _require_every_turn(self, turns: Sequence[Turn], options: dict[str, bool]) -> None:
        """Render numbered stand-ins, since a template may skip a turn without complaint."""
        stand_ins = [turn | {"content": f"{self._secret}:{i}."} for i, turn in enumerate(turns)]
        shown = set(re.findall(rf"{self._secret}:(\d+)\.", self._render(stand_ins, options)))
        for index, turn in enumerate(turns):
            if str(index) not in shown:
                raise RequestError(
                    f"The model's chat template would drop messages[{index}], a {turn['role']} "
                    "message. Put any system message first, then let user and assistant take "
                    "turns.",
                    param=f"messages[{index}]",
                    code="message_dropped",
                )

    def _render(self, turns: Sequence[Turn], options: dict[str, bool]) -> str:
        try:
            return self._pretrained.apply_chat_template(turns, tokenize=False, **options)
        except Exception as error:  # a template is a program, and may raise anything
            reason = str(error).replace(f"({self._secret})", "").replace(self._secret, "")
            raise RequestError(
                f"The model's chat template refused these messages: {reason[:300]}",
                param="messages",
                code="template_refused",
            ) from None
