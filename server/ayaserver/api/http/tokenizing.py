"""The routes that turn text into tokens or back, and generate nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ayaserver.api import executors
from ayaserver.api.anthropic.messages import read_count_tokens
from ayaserver.api.body import parse_body
from ayaserver.api.http.handler import Work
from ayaserver.api.openai.tokens import read_detokenize, read_tokenize, write_text
from ayaserver.api.prepare.jobs import tokenize
from ayaserver.api.prepare.served import check_ids
from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.text.decoding import Detokenizer


@dataclass
class Tokenizing:
    service: Service

    def by_path(self) -> dict[str, Work]:
        return {
            **dict.fromkeys(("/tokenize", "/v1/tokenize"), partial(self._tokenize, read_tokenize)),
            **dict.fromkeys(("/detokenize", "/v1/detokenize"), self._detokenize),
            "/v1/messages/count_tokens": partial(self._tokenize, read_count_tokens),
        }

    async def _tokenize(self, read: Callable[..., Any], body: bytes, record: Record) -> bytes:
        self.service.require_ready()
        executor, model = executors.for_body(len(body)), self.service.model
        request, write = await executors.run(executor, lambda: read(parse_body(body)))
        self.service.require_model(request.model)
        # No first token is waiting, so the loop is spared even the small ones.
        executor = executors.for_prompt(request, executor or executors.ORDINARY)

        def answer() -> bytes:
            tokens, record.ignored = tokenize(request, model)
            return write(tokens, model)

        return await executors.run(executor, answer)

    async def _detokenize(self, body: bytes, record: Record) -> bytes:
        self.service.require_ready()
        return await executors.run(executors.for_body(len(body)), self._text, body, record)

    def _text(self, data: bytes, record: Record) -> bytes:
        body, record.ignored = read_detokenize(parse_body(data))
        self.service.require_model(body.model)
        check_ids(body.tokens, "tokens", model := self.service.model)
        decoder = Detokenizer(model.tokenizer.vocabulary, skip_special=False, new_text=True)
        return write_text(decoder.decode(body.tokens)[0])
