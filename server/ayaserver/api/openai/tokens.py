"""`/tokenize` and `/detokenize`, in vLLM's shape."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from ayaserver.api import limits
from ayaserver.api.openai.chat import ChatBody, chat_request
from ayaserver.api.openai.completions import CompletionBody, completion_request
from ayaserver.api.openai.fields import read_fields
from ayaserver.api.openai.writer import encode
from ayaserver.api.prepare.served import ServedModel
from ayaserver.api.request import Request


class _TextBody(CompletionBody, kw_only=True):
    prompt: str
    return_token_strs: bool = False


class _ChatBody(ChatBody, kw_only=True):
    return_token_strs: bool = False


class DetokenizeBody(Struct):
    tokens: Annotated[list[int], Meta(max_length=limits.TOKENIZED)]
    model: str | None = None


def read_tokenize(
    given: dict[str, Any],
) -> tuple[Request, Callable[[list[int], ServedModel], bytes]]:
    """The body is that of a completion or a chat. Return its request, and the reply's writer."""
    if given.get("messages") is None:
        text, unknown = read_fields(_TextBody, given)
        return completion_request(text, unknown), partial(_write_tokens, text.return_token_strs)
    chat, unknown = read_fields(_ChatBody, given)
    return chat_request(chat, unknown), partial(_write_tokens, chat.return_token_strs)


def _write_tokens(with_names: bool, tokens: list[int], model: ServedModel) -> bytes:
    reply = {
        "count": len(tokens),
        "max_model_len": model.max_model_len,
        "tokens": tokens,
        "token_strs": list(map(model.tokenizer.vocabulary.name, tokens)) if with_names else None,
    }
    return encode(reply)


def read_detokenize(given: dict[str, Any]) -> tuple[DetokenizeBody, list[str]]:
    """Return the body, and the names of fields that mean nothing to this server."""
    return read_fields(DetokenizeBody, given)


def write_text(text: str) -> bytes:
    return encode({"prompt": text})
