"""Mixed traffic: calm waves, which leave room for speculation, and crowds, which preempt."""

import asyncio
import json
import math
import time
from collections import Counter
from contextlib import aclosing

from msgspec.structs import replace

from ayaserver.checks import Check
from ayaserver.contract import MAX_LOGPROBS, Output, Sampling
from ayaserver.errors import GenerationError
from ayaserver.verifying.session import Session, tokens_of

SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"ok": {"type": "boolean"}},
        "required": ["ok"],
        "additionalProperties": False,
    }
)
NEW_TOKENS = 24
URGENT_REQUESTS = 8
LONGEST_STEPS = 2  # that a prompt takes
DRAIN_SECONDS = 10


async def check_traffic(session: Session) -> Check:
    traffic, started = _Traffic(session), time.monotonic()
    await traffic.heaviest()
    while not traffic.sent["crowd"] or time.monotonic() - started < session.settings.seconds:
        await traffic.calm()
        await traffic.crowd()
    await traffic.require_idle()
    stats, sent = session.backend.stats(), traffic.sent
    return Check(
        "traffic",
        True,
        f"{sent.total():,} requests in {time.monotonic() - started:.0f} s, with {sent['schema']:,} "
        f"schemas, {sent['cancelled']:,} cancellations, {stats.preemptions:,} preemptions, and "
        f"{stats.draft_tokens:,} draft tokens of which {stats.accepted_tokens:,} were accepted.",
    )


class _Traffic:
    def __init__(self, session: Session) -> None:
        self._session, self._random = session, session.random
        self._new = min(NEW_TOKENS, session.capacity.max_model_len // 2)
        step = session.plan.max_num_batched_tokens
        self._longest = min(session.capacity.max_model_len - self._new, LONGEST_STEPS * step)
        self._shared = session.noise(min(self._longest // 2, step // 2, 1024))
        self._adapters = ["", *(adapter.name for adapter in session.checkpoint.adapters)]
        self._kinds = [self._penalized, self._predicted, self._cancelled, self._labels]
        if session.checkpoint.eos_token_ids and self._new == NEW_TOKENS:
            self._kinds.append(self._schema)
        self.sent: Counter[str] = Counter()

    async def heaviest(self) -> None:
        """A whole step that is scored takes the most memory."""
        length = min(self._longest, self._session.plan.max_num_batched_tokens)
        sampling = Sampling(max_tokens=1, prompt_logprobs=MAX_LOGPROBS)
        await self._complete("scored", self._session.noise(length), sampling)

    async def calm(self) -> None:
        await asyncio.gather(self._predicted(), self._predicted())
        length = self._random.randint(1, self._longest)
        long = self._complete("long", self._session.noise(length), self._sampling())
        await asyncio.gather(long, *(kind() for kind in self._kinds))

    async def crowd(self) -> None:
        """Patient requests take every place, and then urgent ones arrive."""
        started = asyncio.Semaphore(0)

        async def patient() -> None:
            sampling = self._sampling(priority=1, top_p=0.9)
            outputs: list[Output] = []
            async for output in self._session.stream(self._short(), sampling):
                if not outputs:
                    started.release()
                outputs.append(output)
            self._inspect("crowd", sampling, outputs)

        async def urgent() -> None:
            for _ in range(self._session.max_running):
                await started.acquire()
            kinds = self._random.choices(self._kinds, k=URGENT_REQUESTS)
            await asyncio.gather(*(kind() for kind in kinds))

        crowd = [patient() for _ in range(self._session.max_running + 1)]
        await asyncio.gather(*crowd, urgent())

    async def require_idle(self) -> None:
        deadline = time.monotonic() + min(DRAIN_SECONDS, self._session.settings.engine_timeout)
        while (stats := self._session.backend.stats()).running or stats.waiting:
            await self._session.complete(self._short(), Sampling(max_tokens=1))  # for new figures
            await asyncio.sleep(0.1)
            if time.monotonic() > deadline:
                raise GenerationError("The engine still has requests after all of them have ended.")

    async def _penalized(self) -> None:
        sampling = self._sampling(top_k=40, repetition_penalty=1.1, logprobs=5)
        await self._complete("penalized", self._shared + self._short(), sampling)

    async def _predicted(self) -> None:
        """One token again and again, which any way of drafting gets right."""
        (token,) = self._session.noise(1)
        sampling = self._sampling(logit_bias={token: 100}, prediction=(token,) * self._new)
        await self._complete("predicted", self._short() + [token] * 4, sampling)

    async def _cancelled(self) -> None:
        outputs = self._session.stream(self._shared + self._short(), self._sampling())
        async with aclosing(outputs):
            await anext(outputs)
        self.sent["cancelled"] += 1

    async def _labels(self) -> None:
        labels = tuple(tuple(self._session.noise(length)) for length in (1, 2, 3))
        await self._complete("labels", self._short(), self._sampling(max_tokens=0, labels=labels))

    async def _schema(self) -> None:
        ends = self._session.checkpoint.eos_token_ids
        sampling = self._sampling(json_schema=SCHEMA, stop_token_ids=ends)
        tokens = tokens_of(await self._complete("schema", self._short(), sampling))
        text = self._session.tokenizer.decode([each for each in tokens if each not in ends])
        if "".join(text.split()) not in ('{"ok":true}', '{"ok":false}'):
            raise GenerationError("An answer broke its schema.")

    def _short(self) -> list[int]:
        return self._session.noise(self._random.randint(1, max(min(12, self._longest // 4), 1)))

    def _sampling(self, **options: object) -> Sampling:
        adapter, seed = self._random.choice(self._adapters), self._random.getrandbits(32)
        return replace(Sampling(max_tokens=self._new, adapter=adapter, seed=seed), **options)

    async def _complete(self, kind: str, prompt: list[int], sampling: Sampling) -> list[Output]:
        outputs = await self._session.complete(prompt, sampling)
        self._inspect(kind, sampling, outputs)
        return outputs

    def _inspect(self, kind: str, sampling: Sampling, outputs: list[Output]) -> None:
        self.sent[kind] += 1
        count, wanted = len(tokens_of(outputs)), sampling.max_tokens
        if count != wanted and not sampling.stop_token_ids:
            raise GenerationError(f"A request for {wanted} tokens got {count}.")
        for output in outputs:
            scores = [each.chosen for each in output.logprobs or output.prompt_logprobs or ()]
            if not all(map(math.isfinite, (*scores, *(output.label_logprobs or ())))):
                raise GenerationError("A log-probability was not a number.")
