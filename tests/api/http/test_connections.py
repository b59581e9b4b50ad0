"""Real sockets against the limits on connections, which are lowered so that this is quick."""

import asyncio
import functools
import socket
import ssl

import pytest
import uvloop

from ayaserver.api import limits
from ayaserver.api.http import connections
from tests.support.front import front

PROBE = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
POSTS = ["/v1/completions", "/v1/models/model:predict", "/v2/models/model/infer"]
ENDLESS = b'{"prompt": ".", "ignore_eos": true}'


def post(body=b'{"prompt": "."}', path=POSTS[0], length=None):
    return b"POST %b HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (
        path.encode(),
        length or len(body),
        body,
    )


class Client:
    def __init__(self, served):
        self.served, self.writers = served, []

    async def send(self, data):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.served.port)
        self.writers.append(writer)
        writer.write(data)
        return reader

    async def status(self, data):
        return await status(await self.send(data))


async def status(reader):
    """None if the connection was closed instead."""
    try:
        line = await reader.readline()
    except ConnectionError:
        return None
    return int(line.split()[1]) if line else None


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def serve(request, model, monkeypatch, caplog):
    """Runs the function that it decorates, with a client and under these limits."""
    monkeypatch.setattr(connections, "_TICK_SECONDS", 0.02)

    def run(check, tls=None, **changes):
        async def main():
            async with asyncio.timeout(60), front(model, tls) as served:
                client = Client(served)
                await check(client)
                for writer in client.writers:
                    writer.transport.abort()
                await until(lambda: not served.acceptor.connections and not served.backend.open)

        for name, value in changes.items():
            monkeypatch.setattr(limits, name, value)
        request.param(main())
        assert "Traceback" not in caplog.text

    return lambda **options: functools.partial(run, **options)


def test_headers_are_limited_in_size_and_number(serve):
    def padded(size):
        return (PROBE + b"X: ").ljust(size - 4, b"a") + b"\r\n\r\n"

    @serve()
    async def _(client):
        assert await client.status(padded(limits.HEADER_BYTES)) == 200
        assert await client.status(padded(limits.HEADER_BYTES + 1)) == 431
        assert await client.status(padded(8 * 2**20)) == 431
        assert await client.status(b"GET /" + b"a" * 2**20) == 431
        assert await client.status(PROBE + b"a: b\r\n" * limits.HEADERS + b"\r\n") == 431
        chunked = b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
        assert await client.status(chunked + b"X: " + b"a" * 2**17) in (431, None)
        assert await client.status(b"hello\r\n\r\n") == 400


def test_silent_and_half_sent_requests_time_out_but_slow_answers_do_not(serve):
    @serve(HEADER_SECONDS=1)
    async def _(client):
        await client.send(post(ENDLESS))
        second = await client.send(PROBE + b"\r\n" + PROBE)
        assert await asyncio.gather(client.status(b""), client.status(PROBE)) == [408, 408]
        assert b"header_timeout" in await second.read()
        assert client.served.backend.open == 1


def test_a_silent_tls_client_is_dropped(serve):
    @serve(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), HEADER_SECONDS=0.5, CONNECTIONS=4)
    async def _(client):
        assert await asyncio.gather(*(client.status(b"") for _ in range(8))) == [None] * 8


@pytest.mark.parametrize("data", [b"", PROBE, post(b"{", length=100), PROBE + b"\r\n"])
def test_waiting_connections_make_room_for_others(serve, data):
    @serve(CONNECTIONS=32, HEADER_SECONDS=600)
    async def _(client):
        await client.send(post(ENDLESS))
        await until(lambda: client.served.backend.open)
        for _ in range(100):
            await client.send(data)
        assert await client.status(PROBE + b"\r\n") == await client.status(post()) == 200
        assert len(client.served.acceptor.connections) <= 32
        assert client.served.backend.open == 1


def test_probes_answer_when_answers_take_the_connections(serve):
    @serve(CONNECTIONS=20)
    async def _(client):
        for _ in range(4):
            await client.send(post(ENDLESS))
        await until(lambda: client.served.backend.open == 4)
        assert [await client.status(post(ENDLESS)) for _ in range(30)] == [429] * 30
        assert await client.status(PROBE + b"\r\n") == 200


@pytest.mark.parametrize("path", POSTS)
def test_a_stalled_body_gets_a_408(serve, path):
    @serve(BODY_SECONDS=0.1)
    async def _(client):
        assert await client.status(post(b"{", path, length=100)) == 408


@pytest.mark.parametrize("path", POSTS)
def test_the_oldest_unfinished_uploads_give_way(serve, path):
    @serve(BODY_BYTES_IN_ALL=2**20)
    async def _(client):
        stalled = [await client.send(post(b" " * 300_000, path, 400_000)) for _ in range(8)]
        replies = [asyncio.ensure_future(status(reader)) for reader in stalled]
        await until(lambda: sum(reply.done() for reply in replies) >= 5)
        assert {reply.result() for reply in replies if reply.done()} == {429}
        assert await client.status(post(b'{"prompt": "."}'.ljust(300_000))) == 200


def test_pipelining_is_bounded_and_every_request_on_a_lost_connection_ends(serve):
    @serve()
    async def _(client):
        few = await client.send((PROBE + b"\r\n") * 8)
        for _ in range(8):
            await few.readuntil(b"200 OK")
        assert await client.status(post(ENDLESS) * 100) is None
        await client.send(post(ENDLESS) * 2)
        await until(lambda: client.served.backend.open)


def test_a_reply_that_is_never_read_loses_its_connection(serve):
    @serve(STALL_SECONDS=0.3)
    async def _(client):
        with socket.create_connection(("127.0.0.1", client.served.port)) as deaf:
            await until(lambda: client.served.acceptor.connections)
            body = b'{"prompt": "%b", "echo": true, "n": 128}' % (b"a" * 60_000)
            await asyncio.to_thread(deaf.sendall, post(body))
            await until(lambda: not client.served.acceptor.connections)
            assert len(client.served.backend.seen) == 128
