"""Against a stand-in, for the troubles that a real server cannot be made to have on cue."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Served

from ayaserver.batch import remote, retries
from ayaserver.batch.lines import CHAT, Line
from ayaserver.errors import StartupError


def run(monkeypatch, handler, lines=1):
    monkeypatch.setattr(remote, "LONGEST_PAUSE", 0.01)
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)

    async def main():
        app = web.Application()
        app.router.add_post(CHAT, handler)
        async with Served(app) as server:
            url = str(server.make_url("/openai/v1/"))
            async with remote.connect(url, None, 64) as model:
                return await asyncio.gather(
                    *(model.answer(Line(1, (), "", CHAT)) for _ in range(lines))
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


@pytest.mark.parametrize(("failures", "final"), [(7, 200), (8, 503)])
def test_a_lost_grammar_is_no_outage(monkeypatch, failures, final):
    monkeypatch.setattr(remote, "OUTAGE_SECONDS", 0)
    error = {"error": {"message": "Try again.", "code": "grammar_interrupted"}}
    left = [error] * failures

    async def handler(_):
        return web.json_response(left.pop(), status=503) if left else reply(200)

    assert run(monkeypatch, handler)[0][0] == final


def listed(monkeypatch, *replies):
    """What the runner makes of a server that gives these lists, or statuses, in turn."""
    monkeypatch.setattr(remote, "LONGEST_PAUSE", 0.01)
    left = list(replies)

    async def handler(_):
        given = left.pop(0)
        return reply(given) if isinstance(given, int) else web.json_response({"data": given})

    async def main():
        app = web.Application()
        app.router.add_get("/v1/models", handler)
        async with Served(app) as server, remote.connect(str(server.make_url("")), None, 1) as ours:
            return await ours.models()

    return asyncio.run(main())


def test_the_fingerprints_of_a_server_that_is_loading_are_awaited(monkeypatch):
    loading, ready = ([{"id": "aya", "system_fingerprint": each}] for each in (None, "fp"))
    models = listed(monkeypatch, 503, 500, loading, ready)
    assert (models.fingerprints, models.is_exact) == ({"aya": "fp"}, True)


@pytest.mark.parametrize("entry", [{"id": "aya", "system_fingerprint": "fp"}, {"id": "aya"}])
def test_the_context_is_the_listed_one(monkeypatch, entry):
    listed(monkeypatch, [entry | {"max_model_len": 512}]).mark(line := Line(1))
    assert line.max_model_len == 512


def test_another_programs_model_is_known_by_its_name_and_root(monkeypatch):
    def fingerprint(given):
        listed(monkeypatch, given).mark(line := Line(1))
        return line.fingerprint

    servers = [404, *([{"id": name, "root": root}] for name, root in ("ax", "ay", "bx"))]
    assert len({fingerprint(each) for each in servers * 2}) == 4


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
