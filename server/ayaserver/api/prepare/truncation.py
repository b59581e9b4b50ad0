"""Cuts a prompt that is too long, as `truncate_prompt_tokens` and `truncation_side` ask."""

import heapq
from collections.abc import Callable

from msgspec.structs import replace

from ayaserver.api.prepare.lengths import Room
from ayaserver.api.prepare.prompts import Prompt, chat_prompt
from ayaserver.api.prepare.served import ServedModel
from ayaserver.api.request import Chat, Request
from ayaserver.errors import RequestError
from ayaserver.text.encoding import Tail
from ayaserver.text.tokenizer import Tokenizer

_USUAL_ROOM = 16  # left for an answer whose length the request does not say
_TRIES = 16  # each renders and tokenizes the chat
_CANDIDATES = 8  # of the messages with most characters, one has most tokens
_USUAL_CHARACTERS = 4.0  # in a token


def truncate(prompt: Prompt, request: Request, room: Room, model: ServedModel) -> Prompt:
    keep, side, given = request.truncate_prompt_tokens, request.truncation_side, request.input
    if keep == 0:
        raise RequestError(
            "'truncate_prompt_tokens' must be at least 1, or -1 to keep as many as fit.",
            param="truncate_prompt_tokens",
        )
    if keep == -1:
        keep = max(1, model.max_model_len - (_USUAL_ROOM if room.asked is None else room.asked))
    if keep is None or len(prompt.token_ids) <= keep:
        return prompt
    if isinstance(given, Chat):
        if side:
            return _cut_chat(given, request, keep, room, model.tokenizer)
    elif side == "right":
        return _keep_start(prompt, keep, given.add_special_tokens, model.tokenizer)
    return Prompt(prompt.token_ids[-keep:], prompt.place)


def _keep_start(
    prompt: Prompt, keep: int, add_special_tokens: bool, tokenizer: Tokenizer
) -> Prompt:
    token_ids, length = prompt.token_ids, 8 * keep
    if isinstance(token_ids, Tail):  # the start has not been tokenized
        assert prompt.text
        token_ids = []
        while len(token_ids) <= 2 * keep and length < 2 * len(prompt.text):
            token_ids = tokenizer.encode(prompt.text[:length], add_special_tokens)
            length *= 2
    return Prompt(token_ids[:keep], prompt.place)


def _cut_chat(chat: Chat, request: Request, keep: int, room: Room, tokenizer: Tokenizer) -> Prompt:
    texts = [message.text for message in chat.messages]
    candidates = heapq.nlargest(_CANDIDATES, range(len(texts)), key=lambda i: len(texts[i]))
    longest = max(candidates, key=lambda i: min(len(tokenizer.encode(texts[i], False, keep)), keep))
    text = texts[longest]

    def with_characters(count: int) -> Prompt:
        kept = list(chat.messages)
        part = text[:count] if request.truncation_side == "right" else text[-count:]
        kept[longest] = replace(kept[longest], text=part)
        return chat_prompt(replace(chat, messages=kept), request.names, tokenizer, keep)

    shortest = with_characters(1)
    if len(shortest.token_ids) > keep:
        raise RequestError(
            f"The chat must fit in {keep} tokens, and does not even with its longest message, "
            f"{chat.messages[longest].place}, cut to one character. Leave out other messages, "
            f"documents or tools, {room.to_need_less}, or raise 'truncate_prompt_tokens'.",
            param=request.names.input,
            code="context_length_exceeded",
        )
    return _longest_fitting(with_characters, shortest, len(text), keep)


def _longest_fitting(
    with_characters: Callable[[int], Prompt], best: Prompt, too_many: int, keep: int
) -> Prompt:
    """Aim by the characters a token seen so far, and halve the range where that misses it."""
    fitting, others = 1, len(best.token_ids)
    count, tokens, rate = fitting, others, _USUAL_CHARACTERS
    for _ in range(_TRIES):
        if len(best.token_ids) == keep or too_many - fitting <= 1:
            break
        count += round((keep - tokens) * rate)
        if not fitting < count < too_many:
            count = (fitting + too_many) // 2
        prompt = with_characters(count)
        tokens = len(prompt.token_ids)
        rate = count / max(tokens - others, 1)
        if tokens <= keep:
            fitting, best = count, prompt
        else:
            too_many = count
    return best
