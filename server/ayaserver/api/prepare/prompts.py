"""A request's prompts or chat to token ids."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ayaserver.api.prepare.conversation import conversation_for
from ayaserver.api.request import Chat, FieldNames, Prompts, Request
from ayaserver.errors import RequestError
from ayaserver.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    place: str  # where the client wrote it, such as "prompt[137]"
    text: str | None = None  # as it was sent, if it was sent as text and is whole


def encode_prompts(request: Request, tokenizer: Tokenizer, usable: int) -> Iterable[Prompt]:
    """A chat is checked and rendered at once."""
    if isinstance(request.input, Chat):
        return [chat_prompt(request.input, request.names, tokenizer, usable)]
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
    """A label is tokenized alone, and in a chat it stays text as a message does."""
    if isinstance(request.input, Chat):
        with _blaming(request.names.input):
            return tokenizer.chat.encode_text(text, usable)
    return tokenizer.encode(text, False, usable)


def chat_prompt(chat: Chat, names: FieldNames, tokenizer: Tokenizer, usable: int) -> Prompt:
    conversation = conversation_for(chat, names)
    with _blaming(names.input):
        token_ids = tokenizer.chat.encode(
            conversation,
            add_generation_prompt=chat.add_generation_prompt,
            continue_final_message=chat.continue_final_message,
            usable=usable,
        )
    return Prompt(token_ids, names.input)


def unread_variables(request: Request, tokenizer: Tokenizer) -> list[str]:
    """Clients send the same ones to every model, so these are reported and not refused."""
    if not isinstance(chat := request.input, Chat):
        return []
    template = tokenizer.chat.choose(chat.tools.may_call, bool(chat.documents))
    unread = (name for name in chat.variables if name not in template.words)
    return [f"chat_template_kwargs.{name[:40]}" for name in unread]


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    """`text/` does not know what the client calls its messages."""
    try:
        yield
    except RequestError as error:
        error.param = error.param or field
        raise
