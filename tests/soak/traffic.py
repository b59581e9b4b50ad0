"""The soak test's requests. Each is drawn from its number, so a failure can be sent again."""

import asyncio
import contextlib
import json
import random

import aiohttp

from tests.support.api import CHAT, COMPLETIONS

PREFIXES = ["", "", "A shared instruction. " * 4, "مرحبا 你好 🙂 " * 6]
SCHEMA = {"type": "array", "items": {"enum": ["a", "語", 3]}, "maxItems": 3}
SETTINGS = [
    {"temperature": 0},
    {"top_p": 0.8, "top_k": 20, "seed": 1},
    {"min_p": 0.1, "frequency_penalty": 1, "repetition_penalty": 1.2},
    {"stop": ["e", "ab"], "logit_bias": {"70": 4}},
    {"n": 2},
    {"ignore_eos": True, "max_tokens": 80},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
]
BAD_BODIES = [
    b'{"prompt": ',
    b"\xff\xfe\x00",
    b"[" * 5000,
    b'{"prompt": [100000]}',
    b'{"prompt": ".", "model": "other"}',
    b'{"prompt": ".", "temperature": -1, "stream": true}',
    b'{"prompt": "' + b"long " * 4000 + b'"}',
]


async def send(session, number):
    """Send one request, check its answer, and return what kind it was."""
    draw = random.Random(number)
    kind = draw.choices(["whole", "streamed", "abandoned", "bad"], [35, 35, 15, 15])[0]
    headers = {"X-Request-Id": str(number)}
    if kind == "bad":
        async with session.post(
            COMPLETIONS, data=draw.choice(BAD_BODIES), headers=headers
        ) as reply:
            assert reply.status in (400, 404) and (await reply.json())["error"]["message"]
        return kind

    path, fields = _good_request(draw)
    if kind == "abandoned":
        fields |= {"stream": draw.random() < 0.5, "max_tokens": 150}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(draw.uniform(0, 0.3)):
                await _post(session, path, fields, headers)
        return kind

    fields |= {"stream": kind == "streamed", "stream_options": {"include_usage": True}}
    text = await _post(session, path, fields, headers)
    if kind == "streamed":
        *events, done = (line.removeprefix("data: ") for line in text.split("\n") if line)
        assert done == "[DONE]"
    parts = [json.loads(part) for part in (events if kind == "streamed" else [text])]
    assert not any("error" in part for part in parts), text
    finished = [c["index"] for part in parts for c in part["choices"] if c["finish_reason"]]
    assert sorted(finished) == list(range(fields.get("n", 1)))
    assert 0 < parts[-1]["usage"]["completion_tokens"] <= fields["max_tokens"] * len(finished)
    return kind


def _good_request(draw):
    text = draw.choice(PREFIXES) + draw.randbytes(draw.randint(1, 30)).hex()
    fields = {"max_tokens": draw.randint(1, 24)} | draw.choice(SETTINGS)
    scored = draw.random() < 0.15
    if draw.random() < 0.5:
        return CHAT, fields | {"messages": [{"role": "user", "content": text}], "logprobs": scored}
    return COMPLETIONS, fields | {"prompt": text} | (
        {"echo": True, "logprobs": 2} if scored else {}
    )


async def _post(session: aiohttp.ClientSession, path, fields, headers):
    async with session.post(path, json=fields, headers=headers) as reply:
        text = await reply.text()
        assert reply.status == 200, text
        return text
