"""Named keys, from their file to what the backend, the log and the metrics see."""

import asyncio
import logging
from contextlib import ExitStack

import httpx
import pytest

from ayaserver.api.admission import Admission
from ayaserver.api.callers import Caller
from ayaserver.api.http.keys import Keys
from ayaserver.errors import RequestError, StartupError
from ayaserver.settings import Settings, parse
from tests.support.front import front

LINES = "# teams\nchat:a:1 -10\n\n search : b \nnightly:c\t+10\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "keys").write_text(LINES)
    return tmp_path / "keys"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_editors_save_it(file, encoding, newline):
    file.write_text(LINES, encoding, newline=newline)
    keys = Keys("plain", str(file))
    found = [keys.find(key) for key in (b"a:1", b"b", b"c", b"plain", b"chat", b"")]
    assert found == [("chat", -10), ("search", 0), ("nightly", 10), ("", None), None, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none\n", "holds no key"),
        ("a:x\nsesame", "Line 2"),
        ("a:", "Line 1"),
        (":sesame", "Line 1"),
        ("a:sesame high", "Line 1"),
        ('a"b:sesame', "Line 1"),
        ("a:sesame\nb:sesame", "repeats"),
        pytest.param("a:sesame\n" * 200_000, "1 MiB", id="large"),
    ],
)
def test_a_faulty_file_is_explained_without_its_keys(file, text, cause):
    file.write_text(text)
    with pytest.raises(StartupError, match=cause) as caught:
        Keys(None, str(file))
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-le", "utf-32"])
def test_another_encoding_is_named(file, encoding):
    file.write_text("# José\na:sesame", encoding)
    with pytest.raises(StartupError, match=r"^--api_keys_file .*Save it as UTF-8") as caught:
        Keys(None, str(file))
    assert "sesame" not in str(caught.value)


def test_a_file_is_reread_when_kubernetes_swaps_it(file, tmp_path, caplog):
    link = tmp_path / "link"
    link.symlink_to(file)
    keys = Keys(None, str(link))
    (tmp_path / "next").write_text("search:d")
    link.unlink()
    link.symlink_to(tmp_path / "next")
    assert (keys.find(b"b"), keys.find(b"d")) == (None, ("search", 0))
    link.write_text("half a li")
    assert keys.find(b"d") and keys.find(b"d")
    assert caplog.text.count("earlier keys stay") == 1
    link.write_text("")
    assert keys.find(b"d") is None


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
        ("a:1", "/v1/completions", {"prompt": ".", "priority": -3, "n": 2}),
        ("b", "/v1/completions", {"prompt": ".", "priority": -3}),
        ("c", "/v1/chat/completions", {"messages": [{"role": "user", "content": "."}]}),
        ("c", "/v1/models/model:predict", {"prompt": ".", "priority": 11}),
        ("c", "/v2/models/model/infer", {"inputs": [text]}),
    ]

    async def main():
        async with (
            front(model, api_keys_file=str(file)) as served,
            httpx.AsyncClient(base_url=served.url, trust_env=False) as client,
        ):
            replies = [
                await client.post(path, json=body, headers={"authorization": f"Bearer {key}"})
                for key, path, body in calls
            ]
            return replies, served.backend.seen, (await client.get("/metrics")).text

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
