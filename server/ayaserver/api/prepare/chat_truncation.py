"""Shortens a chat by its messages, so that its template, tools and documents stay whole."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

from msgspec.structs import replace

from ayaserver.api.prepare.lengths import Room
from ayaserver.api.prepare.prompts import budget_for, chat_prompt
from ayaserver.api.prepare.results import with_results_in_order
from ayaserver.api.request import Chat, Message, Request
from ayaserver.errors import RequestError
from ayaserver.text.tokenizer import Tokenizer

_GAP = "\n…\n"  # stands for the middle of a message
_TRIES = 16  # each renders and tokenizes the chat
_CANDIDATES = 8  # of the messages with most characters, one has most tokens
_USUAL_CHARACTERS = 4.0  # in a token
_BUDGETS = 4  # all tries together may take as long as this many whole chats


class ChatCutter:
    def __init__(
        self, chat: Chat, request: Request, keep: int, room: Room, tokenizer: Tokenizer
    ) -> None:
        self._chat, self._request, self._keep, self._room = chat, request, keep, room
        self._side, self._tokenizer = request.truncation_side, tokenizer
        self._budget = budget_for(chat, _BUDGETS)

    def cut(self) -> list[int]:
        """Old turns go first. With a side, the longest message does, unless it instructs."""
        messages = with_results_in_order(self._chat.messages)
        cuts_first = self._side and messages[self._longest(messages)].role != "system"
        if cuts_first and (tokens := self._with_longest_cut(messages)):
            return tokens
        ages = _ages(messages)

        def newer(age: int) -> list[Message]:
            return [m for m, own in zip(messages, ages, strict=True) if own is None or own >= age]

        tokens_from = cache(lambda age: self._encode(newer(age)))
        count = 1 + max((age for age in ages if age is not None), default=-1)
        age = bisect_left(
            range(count + 1), True, 1, key=lambda a: len(tokens_from(a)) <= self._keep
        )
        if age <= count:
            return tokens_from(age)
        if tokens := self._with_longest_cut(newer(count)):
            return tokens
        raise self._too_long(newer(count))

    def _encode(self, messages: Sequence[Message]) -> list[int]:
        chat = replace(self._chat, messages=messages)
        return chat_prompt(chat, self._request, self._tokenizer, self._keep, self._budget).token_ids

    def _longest(self, messages: Sequence[Message]) -> int:
        """An instruction is cut only if the request names a side, or has nothing else."""
        others = [i for i, each in enumerate(messages) if self._side or each.role != "system"]
        candidates = heapq.nlargest(
            _CANDIDATES, others or range(len(messages)), key=lambda i: len(messages[i].text)
        )
        encode, keep = self._tokenizer.encode, self._keep
        return max(candidates, key=lambda i: min(len(encode(messages[i].text, False, keep)), keep))

    def _with_longest_cut(self, messages: Sequence[Message]) -> list[int] | None:
        longest = self._longest(messages)
        text = messages[longest].text

        def with_characters(count: int) -> list[int]:
            kept = list(messages)
            kept[longest] = replace(kept[longest], text=self._part(text, count))
            return self._encode(kept)

        if len(shortest := with_characters(1)) > self._keep:
            return None
        return _longest_fitting(with_characters, shortest, len(text), self._keep)

    def _part(self, text: str, count: int) -> str:
        """What to do with an article stands before or after it, so by default both ends stay."""
        if self._side:
            return text[:count] if self._side == "right" else text[-count:]
        return text[: count // 2] + _GAP + text[count // 2 - count :]

    def _too_long(self, messages: Sequence[Message]) -> RequestError:
        side = "" if self._side else "set 'truncation_side' so that a system message may be cut, "
        return RequestError(
            f"The chat must fit in {self._keep} tokens, and does not even without its old turns "
            f"and with {messages[self._longest(messages)].place} cut to one character. Shorten "
            f"its other messages, documents or tools, {side}{self._room.to_need_less}, or raise "
            "'truncate_prompt_tokens'.",
            param=self._request.names.input,
            code="context_length_exceeded",
        )


def _ages(messages: Sequence[Message]) -> list[int | None]:
    """Numbers the parts that can go, from 0 for the oldest. `None` is for what must stay.

    A part is a user's turn with all that answers it. After the last such turn, it is the
    assistant's calls with their results.
    """
    spoken = [index for index, message in enumerate(messages) if message.role != "system"]
    roles = [messages[index].role for index in spoken]
    starts = [role != before for before, role in zip(["", *roles], roles, strict=False)]
    turns = [place for place, role in enumerate(roles) if starts[place] and role == "user"]
    question = turns[-1] if turns else -1
    rounds = [p for p in range(question + 1, len(roles)) if starts[p] and roles[p] == "assistant"]
    first_of_part = {0, *turns, *rounds}
    ages: list[int | None] = [None] * len(messages)
    age = -1
    for place in range(rounds[-1] if rounds else max(question, 0)):
        if place < question or roles[place] != "user":
            age += place in first_of_part
            ages[spoken[place]] = age
    return ages


def _longest_fitting(
    with_characters: Callable[[int], list[int]], best: list[int], too_many: int, keep: int
) -> list[int]:
    """Aim by the characters a token seen so far, and halve the range where that misses it."""
    fitting, others = 1, len(best)
    count, tokens, rate = fitting, others, _USUAL_CHARACTERS
    for _ in range(_TRIES):
        if len(best) == keep or too_many - fitting <= 1:
            break
        count += round((keep - tokens) * rate)
        if not fitting < count < too_many:
            count = (fitting + too_many) // 2
        token_ids = with_characters(count)
        tokens = len(token_ids)
        rate = count / max(tokens - others, 1)
        if tokens <= keep:
            fitting, best = count, token_ids
        else:
            too_many = count
    return best
