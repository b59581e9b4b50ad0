"""The routes `/tokenize` and `/detokenize`."""

from collections.abc import Sequence
from dataclasses import dataclass

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from ayaserver.api import executors
from ayaserver.api.http.body import parse_body
from ayaserver.api.http.responses import ignored_header
from ayaserver.api.openai.tokens import read_detokenize, read_tokenize, write_text
from ayaserver.api.prepare.jobs import prompt_tokens, without_effect
from ayaserver.api.prepare.served import check_ids
from ayaserver.api.service import Service
from ayaserver.text.decoding import Detokenizer


@dataclass
class Tokenizing:
    service: Service

    async def tokenize(self, http: HttpRequest) -> Response:
        self.service.require_ready()
        body, model = await http.body(), self.service.model
        executor = executors.for_body(len(body))
        request, write = await executors.run(executor, lambda: read_tokenize(parse_body(body)))
        self.service.require_model(request.model)
        # No first token is waiting, so the loop is spared even the small ones.
        executor = executors.for_prompt(request, executor or executors.ORDINARY)
        reply = await executors.run(executor, lambda: write(prompt_tokens(request, model), model))
        return _response(reply, without_effect(request, model))

    async def detokenize(self, http: HttpRequest) -> Response:
        self.service.require_ready()
        body = await http.body()
        return await executors.run(executors.for_body(len(body)), self._detokenize, body)

    def _detokenize(self, data: bytes) -> Response:
        body, unknown = read_detokenize(parse_body(data))
        self.service.require_model(body.model)
        check_ids(body.tokens, "tokens", model := self.service.model)
        decoder = Detokenizer(model.tokenizer.vocabulary, skip_special=False, new_text=True)
        return _response(write_text(decoder.decode(body.tokens)[0]), unknown)


def _response(reply: bytes, ignored: Sequence[str]) -> Response:
    headers = {"x-ignored-fields": ignored_header(ignored[:16])} if ignored else None
    return Response(reply, headers=headers, media_type="application/json")
