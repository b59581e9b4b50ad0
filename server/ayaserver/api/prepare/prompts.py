"""A request's prompts or chat to token ids."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ayaserver.api.prepare.conversation import conversation_for
from ayaserver.api.request import MOST_IGNORED, Chat, Prompts, Request
from ayaserver.errors import RequestError
from ayaserver.text.encoding import encode_in_place
from ayaserver.text.metering import Budget
from ayaserver.text.tokenizer import Tokenizer

_TEMPLATE_SECONDS = 1.5
_SECONDS_A_PAIR = 20e-6  # of a result and a message: Cohere's templates search the chat for each
_MOST_SECONDS = 10.0


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    place: str  # where the client wrote it, such as "prompt[137]"
    text: str | None = None  # as it was sent, if it was sent as text and is whole
    truncated_tokens: int = 0  # how many it lost


def encode_prompts(request: Request, tokenizer: Tokenizer, usable: int) -> Iterable[Prompt]:
    """A chat is checked and rendered at once."""
    if isinstance(request.input, Chat):
        return [chat_prompt(request.input, request, tokenizer, usable)]
    return _one_by_one(request.input, request.names.input, tokenizer, usable)


def _one_by_one(given: Prompts, field: str, tokenizer: Tokenizer, usable: int) -> Iterator[Prompt]:
    """A prompt that is refused spares the rest their tokenizing."""
    for index, item in enumerate(given.items):
        place = f"{field}[{index}]" if len(given.items) > 1 else field
        if isinstance(item, str):
            yield Prompt(tokenizer.encode(item, given.add_special_tokens, usable), place, item)
        else:
            yield Prompt(item, place)


def encode_label(request: Request, text: str, tokenizer: Tokenizer, usable: int) -> list[int]:
    """A label is tokenized as it stands after a prompt. In a chat it stays text, as messages do."""
    if isinstance(chat := request.input, Chat):
        with _blaming(request.names.input):
            return tokenizer.chat.encode_answer(text, chat.continue_final_message, usable)
    return encode_in_place(lambda whole: tokenizer.encode(whole, False, usable), text)


def chat_prompt(
    chat: Chat, request: Request, tokenizer: Tokenizer, usable: int, budget: Budget | None = None
) -> Prompt:
    """`chat` is the request's own, or a part of it."""
    conversation = conversation_for(chat, request)
    with _blaming(request.names.input):
        token_ids = tokenizer.chat.encode(
            conversation,
            add_generation_prompt=chat.add_generation_prompt,
            continue_final_message=chat.continue_final_message,
            usable=usable,
            budget=budget_for(chat) if budget is None else budget,
        )
    return Prompt(token_ids, request.names.input)


def budget_for(chat: Chat, times: int = 1) -> Budget:
    pairs = len(chat.messages) * sum(message.role == "tool" for message in chat.messages)
    return Budget(min(times * (_TEMPLATE_SECONDS + pairs * _SECONDS_A_PAIR), _MOST_SECONDS))


def unread_by_template(sent: Chat, chat: Chat, tokenizer: Tokenizer) -> list[str]:
    """Clients send the same to every model, so these are reported and not refused.

    `chat` is the one that was `sent`, with the server's defaults.
    """
    template = tokenizer.chat.choose(bool(chat.tools.definitions), bool(chat.documents))
    unread = [f"chat_template_kwargs.{n[:40]}" for n in sent.variables if n not in template.words]
    unread = unread[:MOST_IGNORED]
    # A result's name only repeats its call's.
    named = any(message.name and message.role != "tool" for message in chat.messages)
    return [*unread, "messages.name"] if named and not template.shows_names else unread


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    """`text/` does not know what the client calls its messages."""
    try:
        yield
    except RequestError as error:
        error.param = error.param or field
        raise
