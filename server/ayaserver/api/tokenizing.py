"""`/tokenize` and `/detokenize`, in vLLM's shape."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from ayaserver.api import labels, lanes, limits
from ayaserver.api.fields import convert, ignored_header, read_request
from ayaserver.api.http.body import parse_body
from ayaserver.api.jobs import without_effect
from ayaserver.api.lengths import truncate
from ayaserver.api.prompts import chat_prompt, completion_prompts, unread_variables
from ayaserver.api.replies import encode
from ayaserver.api.requests import ChatRequest, CompletionRequest
from ayaserver.api.served import check_ids
from ayaserver.api.service import Service
from ayaserver.errors import RequestError
from ayaserver.text.decoding import Detokenizer

Answer = tuple[bytes, list[str]]  # and the names of the fields that were ignored


class _Text(CompletionRequest, kw_only=True):
    prompt: str
    return_token_strs: bool = False


class _Chat(ChatRequest, kw_only=True):
    return_token_strs: bool = False


class _Tokens(Struct):
    tokens: Annotated[list[int], Meta(max_length=limits.TOKENIZED)]
    model: str | None = None


@dataclass
class Tokenizing:
    service: Service

    async def tokenize(self, http: HttpRequest) -> Response:
        """It takes the whole body of a completion or a chat, and gives the prompt of that."""
        self.service.require_ready()
        body = await http.body()
        lane = lanes.for_body(len(body))
        request, unknown = await lanes.run(lane, _read, body)
        self.service.require_model(request.model)
        if isinstance(request, _Chat):  # no first token is waiting, so the loop is spared them all
            lane = lane or lanes.ORDINARY
        reply, ignored = await lanes.run(lanes.for_prompt(request, lane), self._tokenize, request)
        return _response(reply, unknown + ignored)

    async def detokenize(self, http: HttpRequest) -> Response:
        self.service.require_ready()
        body = await http.body()
        return _response(*await lanes.run(lanes.for_body(len(body)), self._detokenize, body))

    def _tokenize(self, request: _Chat | _Text) -> Answer:
        model, usable = self.service.model, limits.TOKENIZED // 2
        if isinstance(request, _Chat):
            prompt = chat_prompt(request, model.tokenizer, usable)
            ignored = unread_variables(request, model.tokenizer)
        else:
            [prompt], ignored = completion_prompts(request, model.tokenizer, usable), []
        ignored += without_effect(request, model)
        to_score = labels.label_tokens(request, model.tokenizer)
        tokens = truncate(prompt, labels.with_room(request, to_score), model).token_ids
        if len(tokens) > limits.TOKENIZED:
            raise RequestError(
                f"The text has over {limits.TOKENIZED} tokens. Send it in parts.",
                param="prompt" if isinstance(request, _Text) else "messages",
                code="limit_exceeded",
            )
        name = model.tokenizer.vocabulary.name
        reply = {
            "count": len(tokens),
            "max_model_len": model.max_model_len,
            "tokens": tokens,
            "token_strs": list(map(name, tokens)) if request.return_token_strs else None,
        }
        return encode(reply), ignored

    def _detokenize(self, data: bytes) -> Answer:
        body = parse_body(data)
        request, model = convert(body, _Tokens), self.service.model
        self.service.require_model(request.model)
        check_ids(request.tokens, "tokens", model)
        decoder = Detokenizer(model.tokenizer.vocabulary, skip_special=False, new_text=True)
        ignored = [name for name in body if name not in _Tokens.__struct_fields__]
        return encode({"prompt": decoder.decode(request.tokens)[0]}), ignored


def _read(data: bytes) -> tuple[_Chat | _Text, list[str]]:
    body = parse_body(data)
    return read_request(_Text, body) if body.get("messages") is None else read_request(_Chat, body)


def _response(reply: bytes, ignored: list[str]) -> Response:
    headers = {"x-ignored-fields": ignored_header(ignored[:16])} if ignored else None
    return Response(reply, headers=headers, media_type="application/json")
