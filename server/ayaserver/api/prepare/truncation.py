"""Cuts a prompt that is too long, as `truncate_prompt_tokens` and `truncation_side` ask."""

import dataclasses

from ayaserver.api.prepare.chat_truncation import ChatCutter
from ayaserver.api.prepare.lengths import Room
from ayaserver.api.prepare.prompts import Prompt
from ayaserver.api.prepare.served import ServedModel
from ayaserver.api.request import Chat, Request
from ayaserver.errors import RequestError
from ayaserver.text.encoding import Tail, whole_length
from ayaserver.text.tokenizer import Tokenizer

_ANSWERS_A_CONTEXT = 8  # a chat's answer gets this share, if the request does not say its length


def truncate(prompt: Prompt, request: Request, room: Room, model: ServedModel) -> Prompt:
    keep, given = request.truncate_prompt_tokens, request.input
    if keep == 0:
        raise RequestError(
            "'truncate_prompt_tokens' must be at least 1, or -1 to keep as many as fit.",
            param="truncate_prompt_tokens",
        )
    if keep == -1:
        keep = max(1, model.max_model_len - _answer_room(request, room, model))
    if keep is None or len(prompt.token_ids) <= keep:
        return prompt
    if isinstance(given, Chat):
        kept = ChatCutter(given, request, keep, room, model.tokenizer).cut()
    elif request.truncation_side == "right":
        kept = _start(prompt, keep, given.add_special_tokens, model.tokenizer)
    else:
        kept = _end(prompt, keep, model.tokenizer)
    lost = whole_length(prompt.token_ids) - len(kept)
    return dataclasses.replace(prompt, token_ids=kept, text=None, truncated_tokens=lost)


def _answer_room(request: Request, room: Room, model: ServedModel) -> int:
    if room.asked is not None:
        return room.asked
    share = model.max_model_len // _ANSWERS_A_CONTEXT
    usual = request.default_max_tokens or share
    return max(1, room.least, min(usual, share) if isinstance(request.input, Chat) else usual)


def _start(prompt: Prompt, keep: int, add_special_tokens: bool, tokenizer: Tokenizer) -> list[int]:
    token_ids, length = prompt.token_ids, 8 * keep
    if isinstance(token_ids, Tail):  # the start has not been tokenized
        assert prompt.text
        token_ids = []
        while len(token_ids) <= 2 * keep and length < 2 * len(prompt.text):
            token_ids = tokenizer.encode(prompt.text[:length], add_special_tokens)
            length *= 2
    return token_ids[:keep]


def _end(prompt: Prompt, keep: int, tokenizer: Tokenizer) -> list[int]:
    """A text keeps its BOS, without which many models write nonsense."""
    kept, bos, text = prompt.token_ids[-keep:], tokenizer.bos_token_id, prompt.text
    if text and keep > 1 and (prompt.token_ids[0] == bos or tokenizer.starts_with_bos(text)):
        assert bos is not None
        kept[0] = bos
    return kept
