"""Against a stand-in, for the troubles that a real server cannot be made to have on cue."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Served

from ayaserver.batch import remote
from ayaserver.batch.lines import CHAT, Line
from ayaserver.errors import StartupError


def run(monkeypatch, handler, lines=1):
    monkeypatch.setattr(remote, "LONGEST_PAUSE", 0.01)

    async def main():
        app = web.Application()
        app.router.add_post(CHAT, handler)
        async with Served(app) as server:
            url = str(server.make_url("/openai/v1/"))
            async with remote.connect(url, None, 64) as model:
                return await asyncio.gather(
                    *(model.answer(Line(1, 0, "", CHAT)) for _ in range(lines))
                )

    return asyncio.run(main())


def reply(status):
    body = {"choices": []} if status == 200 else {"error": {"message": "No."}}
    return web.json_response(body, status=status)


def in_order(*statuses):
    left = list(statuses)

    async def handler(_):
        return reply(left.pop(0) if left[1:] else left[0])

    return handler


@pytest.mark.parametrize(
    ("statuses", "final"),
    [((429, 503, 502, 429, 200), 200), ((500, 500, 200), 200), ((500,), 500), ((400, 200), 400)],
)
def test_only_a_lines_own_faults_are_final(monkeypatch, statuses, final):
    assert run(monkeypatch, in_order(*statuses))[0][0] == final


@pytest.mark.parametrize(
    ("status", "said"), [(401, "AYASERVER_API_KEY"), (404, "server's root"), (503, "to resume")]
)
def test_what_would_fail_every_line_ends_the_run(monkeypatch, status, said):
    monkeypatch.setattr(remote, "OUTAGE_SECONDS", 0.05)
    with pytest.raises(StartupError, match=said):
        run(monkeypatch, in_order(status))


def test_a_full_queue_is_not_hammered(monkeypatch):
    room, statuses = asyncio.Semaphore(8), []

    async def handler(_):
        statuses.append(429 if room.locked() else 200)
        if room.locked():
            return reply(429)
        async with room:
            await asyncio.sleep(0.02)
        return reply(200)

    assert [status for status, _ in run(monkeypatch, handler, 200)] == [200] * 200
    assert 0 < statuses.count(429) < 64 + 200 / 4
