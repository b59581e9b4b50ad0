"""Named keys, from their file to what the backend, the log and the metrics see."""

import asyncio
import logging
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from ayaserver.api.admission import Admission
from ayaserver.api.callers import Caller
from ayaserver.api.http.keys import Keys
from ayaserver.errors import RequestError, StartupError
from ayaserver.settings import Settings, parse
from tests.support.front import front

LINES = "# teams\nchat:sk-a:1#2 -10 # web\n\n search : sk-bbbbb\t#x\nnightly:sk-ccccc\t+10\n"
A, B, C = b"sk-a:1#2", b"sk-bbbbb", b"sk-ccccc"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "keys").write_text(LINES)
    return tmp_path / "keys"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "latin-1"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_editors_save_it(file, encoding, newline):
    file.write_text(f"# José\n{LINES}", encoding, newline=newline)
    keys = Keys(["plain"], str(file))
    found = [keys.find(key) for key in (A, B, C, b"plain", b"chat", b"")]
    assert found == [("chat", -10), ("search", 0), ("nightly", 10), ("", None), None, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none\n", "holds no key"),
        ("a:sk-aaaaa\nsesame", "Line 2"),
        ("a:", "Line 1"),
        (":sesame-12", "Line 1"),
        ("a:sesame-12 high", "Line 1"),
        ('a"b:sesame-12', "Line 1"),
        ("a: #sesame-12", "Line 1"),
        ("a:sk-aaaaa\nb:sesame1", "Line 2 .* under 8"),
        ("a:sk-aaaaa\nJosé:sesame-12", "Line 2 .* UTF-8"),
        ("a:sesame-12\nb:sesame-12", "repeats"),
        pytest.param("a:sesame-12\n" * 100_000, "1 MiB", id="large"),
    ],
)
def test_a_faulty_file_is_explained_without_its_keys(file, text, cause):
    file.write_text(text, "latin-1")
    with pytest.raises(StartupError, match=cause) as caught:
        Keys([], str(file))
    assert "sesame" not in str(caught.value)


def test_a_file_is_reread_when_kubernetes_swaps_it(file, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(file)
    keys = Keys([], str(link))
    (tmp_path / "next").write_text("search:sk-ddddd")
    link.unlink()
    link.symlink_to(tmp_path / "next")
    assert (keys.find(B), keys.find(b"sk-ddddd")) == (None, ("search", 0))
    link.write_text("")
    assert keys.find(b"sk-ddddd") is None


def test_only_keys_on_sound_lines_work(file, caplog):
    keys = Keys([], str(file))
    file.write_text("half a li\nsearch:sk-bbbbb\nTODO: rotate\nnightly:sk-")
    found = [keys.find(key) for key in (A, B, C, b"rotate", b"sk-")]
    assert found == [None, ("search", 0), None, None, None]
    assert caplog.text.count("Line 1 of") == 1
    file.write_text(LINES + "#" * 2**20)
    assert keys.find(B) is None


def test_a_file_that_stays_missing_revokes_its_keys_until_it_is_back(file, monkeypatch, caplog):
    now = 0
    monkeypatch.setattr("ayaserver.api.http.keys.time", SimpleNamespace(monotonic=lambda: now))
    keys = Keys(["plain"], str(file))
    file.unlink()
    assert keys.find(B)
    now = 2
    assert (keys.find(B), keys.find(B), keys.find(b"plain")) == (None, None, ("", None))
    assert caplog.text.count("revoked") == 1
    file.write_text(LINES)
    assert keys.find(B)


def test_grpc_cannot_go_around_the_keys():
    with pytest.raises(StartupError, match="bypass"):
        parse(["--enable_grpc", "--api_keys_file", "keys"], {})


def test_no_salt_reaches_another_keys_prefixes():
    pairs = [("", ""), ("", "a"), ("a", ""), ("a", "b"), ("ab", ""), ("", Caller("a").salt(""))]
    assert len({Caller(name).salt(salt) for name, salt in pairs}) == len(pairs)


def test_every_route_knows_its_caller(model, file, caplog):
    caplog.set_level(logging.INFO)
    text = {"name": "prompt", "shape": [1], "datatype": "BYTES", "data": ["."]}
    calls = [
        (A, "/v1/completions", {"prompt": ".", "priority": -3, "n": 2}),
        (B, "/v1/completions", {"prompt": ".", "priority": -3}),
        (C, "/v1/chat/completions", {"messages": [{"role": "user", "content": "."}]}),
        (C, "/v1/models/model:predict", {"prompt": ".", "priority": 11}),
        (C, "/v2/models/model/infer", {"inputs": [text]}),
    ]

    async def main():
        async with (
            front(model, api_keys_file=str(file)) as served,
            httpx.AsyncClient(base_url=served.url, trust_env=False) as client,
        ):
            replies = [
                await client.post(path, json=body, headers={"authorization": b"Bearer " + key})
                for key, path, body in calls
            ]
            metrics = await client.get("/metrics", headers={"x-api-key": A})
            return replies, served.backend.seen, metrics.text

    replies, seen, metrics = asyncio.run(main())
    assert [reply.status_code for reply in replies] == [200] * 5
    assert [reply.headers.get("x-ignored-fields") for reply in replies[:3]] == [
        None,
        "priority",
        None,
    ]
    assert [(each.key, each.priority) for each in seen] == [
        *[("chat", -3)] * 2,
        ("search", 0),
        *(("nightly", priority) for priority in (10, 11, 10)),
    ]
    assert len({each.group for each in seen}) == 5
    assert len({each.cache_salt for each in seen}) == 3
    assert 'generation_tokens_total{engine="0",key="nightly",model_name="model"} 3.0' in metrics
    assert repr([vars(record) for record in caplog.records]).count("'key': 'nightly'") == 3


def test_a_full_queue_still_takes_another_keys_share_and_urgent_requests():
    admission = Admission(Settings(max_num_seqs=2, max_queued_requests=8))
    with ExitStack() as stack:

        def taken(key, priority):
            for count in range(100):
                try:
                    stack.enter_context(admission.hold(1, key, priority))
                except RequestError:
                    return count
            return None

        assert [taken("a", 0), taken("a", 1), taken("a", -1), taken("a", -2)] == [10, 0, 2, 0]
        assert [taken("b", 0), taken("c", 0)] == [5, 3]
