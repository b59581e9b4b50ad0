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
from ayaserver.api.refusals import unsupported
from ayaserver.api.request import Request


class _TextBody(CompletionBody, kw_only=True):
    prompt: str
    return_token_strs: bool = False
    return_offsets: bool = False


class _ChatBody(ChatBody, kw_only=True):
    return_token_strs: bool = False
    return_offsets: bool = False


class DetokenizeBody(Struct):
    tokens: Annotated[list[int], Meta(max_length=limits.TOKENIZED)]
    model: str | None = None


def read_tokenize(
    given: dict[str, Any],
) -> tuple[Request, Callable[[list[int], ServedModel], bytes]]:
    """The body is that of a completion or a chat. Return its request, and the reply's writer."""
    if given.get("messages") is None:
        text, unknown = read_fields(_TextBody, given)
        if text.return_offsets and text.truncate_prompt_tokens is not None:
            raise unsupported("return_offsets", "Leave out 'truncate_prompt_tokens'.")
        return completion_request(text, unknown), partial(_write_tokens, text)
    chat, unknown = read_fields(_ChatBody, given)
    if chat.return_offsets:
        raise unsupported("return_offsets", "Send the text as 'prompt'.")
    return chat_request(chat, unknown), partial(_write_tokens, chat)


def _write_tokens(body: _TextBody | _ChatBody, tokens: list[int], model: ServedModel) -> bytes:
    tokenizer = model.tokenizer
    reply: dict[str, Any] = {
        "count": len(tokens),
        "max_model_len": model.max_model_len,
        "tokens": tokens,
        "token_strs": list(map(tokenizer.vocabulary.name, tokens))
        if body.return_token_strs
        else None,
    }
    if isinstance(body, _TextBody) and body.return_offsets:
        reply["offsets"] = tokenizer.offsets(body.prompt, body.add_special_tokens)
    return encode(reply)


def read_detokenize(given: dict[str, Any]) -> tuple[DetokenizeBody, list[str]]:
    """Return the body, and the names of fields that mean nothing to this server."""
    return read_fields(DetokenizeBody, given)


def write_text(text: str) -> bytes:
    return encode({"prompt": text})
