"""Times steps from outside, as a client feels them, so that one method serves both backends.

A stream gets a token in every step. So it is the clock of the steps, also of those with prompts.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ayaserver.checks import Check
from ayaserver.contract import Sampling
from ayaserver.planning.measured import MeasuredSpeed
from ayaserver.planning.speed import Rates, Speed, matrix_weights, read_bytes
from ayaserver.tasks import cancelling
from ayaserver.verifying.session import Session

BATCHES = (1, 4, 16, 32, 48, 64, 80, 96, 128, 192, 256, 384, 512, 1024, 2048)
SETTLING_STEPS, TIMED_STEPS, WINDOW_SECONDS = 12, 12, 0.5
PROMPT_TOKENS, LONGEST_PROMPT = 512, 8192
SHORT_PROMPTS = (256, 512)
PREFILL_SECONDS = 1.0  # of sustained work, since a card slows down as it draws more power
CONTEXTS, CONTEXT_TOKENS, CONTEXTS_SECONDS = 32, 2048, 20


class _Streams:
    """Requests that decode until they are dropped."""

    def __init__(self, session: Session, count: int, length: int, new: int) -> None:
        self._session, self._length, self._new = session, length, new
        self._tokens, self._moved = [0] * count, asyncio.Event()
        self._at = 0.0  # when the first stream got its last token
        self.tasks = [asyncio.create_task(self._follow(index)) for index in range(count)]

    @property
    def cached_tokens(self) -> int:
        return sum(self._length + tokens % self._new for tokens in self._tokens)

    async def tick(self) -> tuple[int, float]:
        """Wait for the next step, and return how many there have been, and the time."""
        self._moved.clear()
        await self._moved.wait()
        for task in self.tasks:
            if task.done():
                task.result()
        return self._tokens[0], self._at

    async def started(self) -> None:
        while not all(self._tokens):
            await self.tick()

    async def step_seconds(self) -> float:
        """The better of two windows: a busy host only ever adds time."""
        await self._window(SETTLING_STEPS)  # until speculation has given up
        return min(await self._window(TIMED_STEPS), await self._window(TIMED_STEPS))

    async def _window(self, steps: int) -> float:
        first, started = last, now = await self.tick()
        while last - first < steps and now - started < WINDOW_SECONDS:
            last, now = await self.tick()
        return (now - started) / (last - first)

    async def _follow(self, index: int) -> None:
        sampling = self._session.at_random(self._new)
        try:
            while True:
                prompt = self._session.noise(self._length)
                async for output in self._session.stream(prompt, sampling):
                    self._tokens[index] += len(output.token_ids)
                    if not index and output.token_ids:
                        self._at = time.perf_counter()
                        self._moved.set()
        finally:
            self._moved.set()


@asynccontextmanager
async def _streams(session: Session, count: int, length: int = 2) -> AsyncIterator[_Streams]:
    room = min(session.capacity.max_model_len, session.cache_tokens // count)
    streams = _Streams(session, count, length, room - length)
    async with cancelling(*streams.tasks):
        await streams.started()
        yield streams


async def measure_speed(session: Session, card: Rates, beside_streams: int) -> MeasuredSpeed:
    seconds = await _decoding(session)
    most, short = session.plan.max_num_batched_tokens, beside_streams
    seconds[most], pairs = await _sustained(session, most, None)
    pairs_by_size, attention = {most: pairs}, 0.0
    if session.max_running > 1 and session.cache_tokens >= 2 * short > 2:
        async with _streams(session, 1) as clock:
            seconds[short], pairs_by_size[short] = await _sustained(session, short, clock)
            longest = min(short, session.capacity.max_model_len)
            for tokens in (size for size in SHORT_PROMPTS if size < longest):
                seconds[tokens] = await _added(session, clock, tokens - 1, 1, seconds[1])
                pairs_by_size[tokens] = tokens**2 / 2
            attention = await _attention(session, clock, seconds, short, pairs_by_size[short])
    prefill_rate = max(most / seconds[most], short / seconds.get(short, float("inf")))
    for tokens, pairs in pairs_by_size.items():
        seconds[tokens] = max(seconds[tokens] - pairs * attention, seconds[tokens] / 2)
    steps = Speed(
        step_seconds=dict(sorted(seconds.items())),
        cached_token_seconds=0,
        attention_seconds=attention,
        tokens_beside_streams=max(short, 2),
    )
    model, plan = session.checkpoint.architecture, session.plan
    width = session.settings.tensor_parallel_size
    size = model and plan.weights_bytes and read_bytes(plan, model)
    operations = model and 2 * matrix_weights(model) * prefill_rate
    return MeasuredSpeed(
        step_seconds=steps.step_seconds,
        cached_token_seconds=await _cache_reading(session, steps.seconds, prefill_rate),
        attention_seconds=attention,
        tokens_beside_streams=steps.tokens_beside_streams,
        card=card,
        kv_cache_tokens=session.cache_tokens,
        decode_tokens_per_second=1 / seconds[1],
        prefill_tokens_per_second=prefill_rate,
        bandwidth_share=size / seconds[1] / card.bandwidth / width if size else None,
        matrix_share=operations / card.matrix_rate / width if operations else None,
    )


def describe_speed(speed: MeasuredSpeed) -> Check:
    def share(part: float | None, whole: str) -> str:
        return f", which is {part:.0%} of the {whole} measured here" if part else ""

    bandwidth, rate = speed.card.bandwidth / 1e9, speed.card.matrix_rate / 1e12
    return Check(
        "speed",
        True,
        f"One request decodes {speed.decode_tokens_per_second:,.0f} tokens/s"
        f"{share(speed.bandwidth_share, f'{bandwidth:,.0f} GB/s')}. Prefill takes "
        f"{speed.prefill_tokens_per_second:,.0f} tokens/s"
        f"{share(speed.matrix_share, f'{rate:.3g} TFLOP/s')}.",
    )


async def _decoding(session: Session) -> dict[int, float]:
    """By the number of sequences, with contexts too short to count."""
    most = max(
        min(session.max_running, session.capacity.kv_blocks // 2, session.cache_tokens // 128), 1
    )
    seconds = {}
    for count in sorted({min(count, most) for count in (*BATCHES, most)}):
        async with _streams(session, count) as streams:
            seconds[count] = await streams.step_seconds()
    return seconds


async def _sustained(session: Session, step: int, clock: _Streams | None) -> tuple[float, float]:
    """A full step's time under a queue of prompts, and the pairs in its attention."""
    length = min(
        max(PROMPT_TOKENS, step // session.max_running), session.capacity.max_model_len - 1
    )

    async def timed(steps: int) -> float:
        count, started = -(-steps * step // length), time.perf_counter()
        await _prefill(session, length, count)
        return (time.perf_counter() - started) / (count * length) * (step - bool(clock))

    once = await timed(1)
    return min(once, await timed(min(int(PREFILL_SECONDS / once) + 1, 64))), step * length / 2


async def _added(session: Session, clock: _Streams, length: int, steps: int, idle: float) -> float:
    """The time of the `steps` that one prompt takes beside the stream. The others take `idle`."""

    async def timed() -> float:
        first, started = await clock.tick()
        await _prefill(session, length, 1)
        await clock.tick()  # the step after a long one may seem short
        last, now = await clock.tick()
        return now - started - (last - first - steps) * idle

    timings = [await timed()]
    while len(timings) < 3 and sum(timings) < PREFILL_SECONDS:
        timings.append(await timed())
    return max(sorted(timings)[(len(timings) - 1) // 2], steps * idle)


async def _attention(
    session: Session, clock: _Streams, seconds: dict[int, float], step: int, pairs: float
) -> float:
    """From how much longer a long prompt's steps take than those with only so many `pairs`."""
    longest = min(LONGEST_PROMPT, session.capacity.max_model_len - 1, session.cache_tokens // 2)
    affordable = int(CONTEXTS_SECONDS / seconds[step]) * step
    steps = max(min(longest, affordable) // (step - 1), 1)
    length = min(steps * (step - 1), longest)
    usual = length / (step - 1)  # in steps
    if (more := length**2 / 2 - usual * pairs) < usual * pairs:
        return 0.0
    taken = await _added(session, clock, length, steps, seconds[1])
    return max(taken - usual * seconds[step], 0) / more


async def _cache_reading(
    session: Session, step_seconds: Callable[[int], float], prefill_rate: float
) -> float:
    """From how much longer a batch of decodes takes with long contexts."""
    length = min(CONTEXT_TOKENS, session.capacity.max_model_len // 2)
    tokens = min(session.cache_tokens // 2, int(prefill_rate * CONTEXTS_SECONDS))
    count = max(
        size
        for size in BATCHES
        if size <= max(min(CONTEXTS, session.max_running, tokens // length), 1)
    )
    async with _streams(session, count, length) as streams:
        seconds = await streams.step_seconds()
        return max(seconds - step_seconds(count), 0) / streams.cached_tokens


async def _prefill(session: Session, length: int, count: int) -> None:
    sampling = Sampling(max_tokens=1, temperature=0)
    await asyncio.gather(*(session.complete(session.noise(length), sampling) for _ in range(count)))
