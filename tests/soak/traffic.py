"""The soak test's requests. Each is drawn from its number, so a failure can be sent again."""

import asyncio
import contextlib
import json
import random
import struct

import aiohttp

from tests.support.api import CHAT, COMPLETIONS

KEYS = ("sk-chat-1", "sk-search-1", "sk-nightly-1")
KEYS_FILE = "chat:{} -5\nsearch:{}\nnightly:{} 5\n".format(*KEYS)
INFER = "/v2/models/tiny/infer"
PREFIXES = ["", "", "A shared instruction. " * 4, "مرحبا 你好 🙂 " * 6]
SCHEMA = {"type": "array", "items": {"enum": ["a", "語", 3]}, "maxItems": 3}
SETTINGS = [
    {"temperature": 0},
    {"top_p": 0.8, "top_k": 20, "seed": 1},
    {"min_p": 0.1, "frequency_penalty": 1, "repetition_penalty": 1.2},
    {"stop": ["e", "ab"], "logit_bias": {"70": 4}},
    {"presence_penalty": 1.5, "repetition_penalty": 0.8, "temperature": 0},
    {"n": 2},
    {"n": 20, "max_tokens": 4},
    {"guided_choice": ["yes", "no"], "frequency_penalty": 0.5},
    {"guided_regex": "[a-c]{2,9}"},
    {"guided_json": {"type": "string", "minLength": 50}},
    {"ignore_eos": True, "max_tokens": 80},
    {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
]
KINDS = {"whole": 330, "streamed": 330, "abandoned": 130, "bad": 130, "v2": 40, "raw": 38}
KINDS["hard schema"] = 2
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
    kind = draw.choices(list(KINDS), list(KINDS.values()))[0]
    headers = {"X-Request-Id": str(number), "Authorization": f"Bearer {draw.choice(KEYS)}"}
    if kind in OTHERS:
        await OTHERS[kind](session, draw, headers)
        return kind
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
    fields |= {"priority": draw.choice([-5, 0, 0, 9]), "cache_salt": draw.choice(["", "", "s"])}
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


async def _v2(session, draw, headers):
    text = draw.randbytes(8).hex().encode()
    prompt = {"name": "p", "shape": [1], "datatype": "BYTES"}
    prompt["parameters"] = {"binary_data_size": 4 + len(text)}
    head = json.dumps({"id": "\ud800", "inputs": [prompt], "parameters": {"result_length": 8}})
    headers |= {"Inference-Header-Content-Length": str(len(head))}
    body = head.encode() + struct.pack("<I", len(text)) + text
    async with session.post(INFER, data=body, headers=headers) as reply:
        assert (await reply.json())["outputs"][0]["data"][0].startswith(text.decode())


async def _hard_schema(session, draw, headers):
    schema = {"type": "string", "pattern": f"^((a{{1000}}){{1000}}){{{draw.randint(990, 999)}}}$"}
    fields = {"prompt": ".", "max_tokens": 4, "guided_json": schema}
    async with session.post(COMPLETIONS, json=fields, headers=headers) as reply:
        assert reply.status == 200 or (await reply.json())["error"]["code"] == "invalid_schema"


async def _raw(session, draw, headers):
    """Connections that stay silent, stop halfway, send too much, or never read."""
    post = f"POST {COMPLETIONS} HTTP/1.1\r\nAuthorization: {headers['Authorization']}\r\n"
    unread = json.dumps({"prompt": ".", "n": 8, "logprobs": 20, "stream": True, "max_tokens": 60})
    data, status = draw.choice(
        [
            ("", None),
            (post, None),
            (f"{post}Content-Length: 2000000\r\n\r\n{' ' * 10**6}", None),
            (f"{post}Content-Length: {len(unread)}\r\n\r\n{unread}", None),
            (f"{post}X: {'a' * 10**5}", b"431"),
            (f"POST {COMPLETIONS} HTTP/1.1\r\n\r\n", b"401"),
        ]
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", session._base_url.port)
    try:
        writer.write(data.encode())
        if status:
            assert status in await reader.readline()
        else:
            await asyncio.sleep(draw.uniform(0, 1))
    finally:
        writer.transport.abort()


OTHERS = {"v2": _v2, "raw": _raw, "hard schema": _hard_schema}
