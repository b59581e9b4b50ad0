"""A service before a scripted backend, which obeys the real grammar."""

import asyncio
import copy
import functools
import json
import random

import llguidance

from ayaserver.api.formats import CHAT
from ayaserver.api.record import Record
from ayaserver.api.service import Service
from ayaserver.contract import Capacity, Logprobs, Output, Stats
from ayaserver.grammars.matching import _problem, spell
from ayaserver.grammars.pool import refusal_of, source_of
from ayaserver.grammars.vocabulary import make_tokenizer
from ayaserver.settings import Settings
from ayaserver.text.dialects import DIALECTS
from ayaserver.text.tokenizer import Tokenizer
from tests.support.dialects import QUESTION, TIME, WEATHER, speaking
from tests.support.front import described

EOS = 2
BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
PARIS = {"name": "weather", "arguments": '{"city": "Paris"}'}
NAMED = {"type": "function", "function": {"name": "weather"}}


class OffGrammarError(Exception):
    pass


@functools.cache
def _tokenizers(pretrained, reasoning_parser):
    for_grammars = make_tokenizer(pretrained.backend_tokenizer.to_str(), 300, EOS)
    return Tokenizer(pretrained, reasoning_parser), for_grammars


class Scripted:
    """Says each of `answers` in turn. With none left, it picks any token that a grammar allows.

    An answer is a text, or a list of texts that are tokenized apart, which can spell a marker.
    """

    stats = Stats

    def __init__(self, dialect, *answers, reasoning_parser="off"):
        """`dialect` is a name, or a tokenizer with its template."""
        self.pretrained = speaking(dialect) if isinstance(dialect, str) else dialect
        self.answers, self.prompts, self.random = list(answers), [], random.Random(0)
        self._closing = []
        self.service = Service(Settings())
        capacity = Capacity(max_model_len=2**19, kv_block_tokens=64, kv_blocks=2**13)
        checkpoint = described(vocab_size=300, eos_token_ids=(EOS,))
        tokenizer, self._for_grammars = _tokenizers(self.pretrained, reasoning_parser)
        self.service.attach(self, capacity, tokenizer, checkpoint)

    async def generate(self, request_id, prompt, sampling):
        self.prompt, self.sampling = prompt, sampling
        self.prompts.append(self.pretrained.decode(prompt))
        for count, token in enumerate(self._tokens(sampling), 1):
            ends, full = token in sampling.stop_token_ids, count == sampling.max_tokens
            reason = "stop" if ends else "length" if full else None
            scores = None if sampling.logprobs is None else [Logprobs(-0.5, [(token, -0.5)])]
            yield Output(token_ids=[token], logprobs=scores, finish_reason=reason, cached_tokens=3)
            if reason:
                return

    def _tokens(self, sampling):
        matcher = self._matcher(sampling)
        if self.answers:
            said = self.answers.pop(0)
            pieces = [said] if isinstance(said, str) else said
            encoded = (self.pretrained.encode(piece, add_special_tokens=False) for piece in pieces)
            for token in [*(token for tokens in encoded for token in tokens), EOS]:
                if matcher and not matcher.compute_logit_bias()[token]:
                    raise OffGrammarError(self.pretrained.decode(token))
                assert not matcher or matcher.consume_token(token), matcher.get_error()
                yield token
        while True:
            allowed = [
                token for token, bias in enumerate(matcher.compute_logit_bias()[:300]) if bias
            ]
            token = self._pick(allowed)
            assert matcher.consume_token(token)
            yield token

    def _pick(self, allowed):
        """Often it sets out to close a tag, a string or a list, lest an answer go on for ever."""
        if not (self._closing and self._closing[0] in allowed) and self.random.random() < 0.3:
            ending = self.random.choice(["\n</parameter>", *'"]}@'])
            self._closing = self.pretrained.encode(ending, add_special_tokens=False)
        if self._closing and self._closing[0] in allowed:
            return self._closing.pop(0)
        self._closing = []
        return self.random.choice(allowed)

    def _matcher(self, sampling):
        if not (source := source_of(sampling)):
            return None
        grammar = spell(source, self._for_grammars)
        matcher = llguidance.LLMatcher(self._for_grammars, grammar, log_level=0)
        if matcher.is_error():
            raise refusal_of(sampling, _problem(matcher))
        return matcher

    def send(self, **fields):
        return self.post(CHAT, {"messages": QUESTION, "tools": [WEATHER, TIME]} | fields)

    def post(self, kind, body):
        self.record = Record("chat", kind.id_prefix)

        async def parts():
            self.reply = await self.service.answer(kind, json.dumps(body).encode(), self.record)
            return [part async for part in self.reply.parts()]

        return b"".join(asyncio.run(parts()))

    def ask(self, stream=False, **fields):
        """Return the text, the reasoning, the called functions and the finish reason."""
        reply = self.send(stream=stream, **fields)
        bodies = [event[6:] for event in reply.split(b"\n\n")[:-2]] if stream else [reply]
        choices = [json.loads(body)["choices"][0] for body in bodies]
        parts = [choice["delta" if stream else "message"] for choice in choices]
        self.pieces, self.calls = [c for part in parts for c in part.get("tool_calls", ())], []
        for piece in copy.deepcopy(self.pieces):
            if "id" in piece:
                self.calls.append(piece)
            else:
                self.calls[piece["index"]]["function"]["arguments"] += piece["function"][
                    "arguments"
                ]
        return (
            "".join(part["content"] or "" for part in parts),
            "".join(part.get("reasoning", "") for part in parts),
            [call["function"] for call in self.calls],
            choices[-1]["finish_reason"],
        )


def written(dialect, *names, city="Paris"):
    arguments = {"weather": {"city": city}}
    calls = [{"function": {"name": name, "arguments": arguments.get(name, {})}} for name in names]
    return BY_NAME[dialect].write(calls)
