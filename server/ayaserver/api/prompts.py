"""A request's prompts or messages to token ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ayaserver.api import limits
from ayaserver.api.fields import unsupported
from ayaserver.api.requests import ChatRequest, CompletionRequest, Message
from ayaserver.errors import RequestError
from ayaserver.text.chat import Turn
from ayaserver.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    text: str | None = None  # as it was sent, if it was sent as text


def completion_prompts(
    request: CompletionRequest, tokenizer: Tokenizer, usable: int
) -> Iterator[Prompt]:
    for item in _items(request):
        if isinstance(item, str):
            yield Prompt(tokenizer.encode(item, request.add_special_tokens, usable), item)
        else:
            yield Prompt(item)


def chat_prompt(request: ChatRequest, tokenizer: Tokenizer, usable: int) -> Prompt:
    go_on, new_turn = request.continue_final_message, request.add_generation_prompt
    if go_on and new_turn:
        raise RequestError(
            "'continue_final_message' and 'add_generation_prompt' cannot both be true.",
            param="continue_final_message",
        )
    turns = [_turn(message, f"messages[{i}]") for i, message in enumerate(request.messages)]
    new_turn = not go_on if new_turn is None else new_turn
    return Prompt(tokenizer.chat.encode(turns, new_turn, go_on, usable))


def _items(request: CompletionRequest) -> list[Any]:
    """Each item is a text, or a list of token ids."""
    if isinstance(request.prompt, str):
        return [request.prompt]
    kinds = set(map(type, request.prompt))
    if kinds <= {int}:
        return [request.prompt]
    if int in kinds:
        raise RequestError(
            "'prompt' must be a text, a list of token ids, or a list of either.", param="prompt"
        )
    count = len(request.prompt)
    if count > limits.PROMPTS or count * request.n > limits.SEQUENCES:
        raise RequestError(
            f"The request has {count} prompts with 'n' of {request.n}. The limit is "
            f"{limits.PROMPTS} prompts and {limits.SEQUENCES} answers: send several requests.",
            param="prompt",
            code="limit_exceeded",
        )
    return request.prompt


def _turn(message: Message, path: str) -> Turn:
    for name in ("tool_calls", "function_call", "audio"):
        if getattr(message, name):
            raise unsupported(f"{path}.{name}", "Send text in 'content'.")
    content = message.content
    if content is None:
        raise RequestError(f"'{path}.content' is required.", param=f"{path}.content")
    if not isinstance(content, str):
        for index, part in enumerate(content):
            if part.type != "text" or part.text is None:
                raise unsupported(
                    f"{path}.content[{index}]",
                    f"Its type is {part.type[:40]!r}, and this model reads only parts such as "
                    '{"type": "text", "text": "Hello"}.',
                )
        content = "\n".join(part.text or "" for part in content)
    turn = {"role": "system" if message.role == "developer" else message.role, "content": content}
    return turn | {"name": message.name} if message.name else turn
