import asyncio

import pytest
from starlette.datastructures import Headers

from ayaserver.api import limits
from ayaserver.api.callers import CALLER, Caller
from ayaserver.api.http.uploads import Uploads
from ayaserver.errors import RequestError


def test_one_keys_open_requests_do_not_shut_out_anothers_body(monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES_IN_ALL", 2**20)
    uploads = Uploads()

    async def send(key, size):
        async def receive():
            return {"type": "http.request", "body": bytes(size)}

        CALLER.set(Caller(key))
        return await uploads.read(Headers(), receive)

    async def main():
        with uploads.held(await send("greedy", 2**20)):
            assert len(await send("modest", 2**19)) == 2**19
            for key, size in [("greedy", 2**15), ("modest", 2**19 + 1)]:
                with pytest.raises(RequestError, match="Try again"):
                    await send(key, size)
        assert len(await send("modest", 2**20)) == 2**20

    asyncio.run(main())
