import asyncio
import json
from contextlib import closing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Served

from ayaserver.api import formats
from ayaserver.batch import local, retries, unserved
from ayaserver.batch.lines import COMPLETIONS, read_lines
from ayaserver.batch.results import ResultFile
from ayaserver.batch.source import Source
from ayaserver.commands import batch
from ayaserver.contract import Capacity
from ayaserver.errors import StartupError
from ayaserver.grammars.pool import refusal_of
from ayaserver.settings import Settings
from ayaserver.text.tokenizer import Tokenizer
from tests.support.checkpoints import make_tokenizer
from tests.support.front import OneToken, described


class Backend(OneToken):
    interruptions = 0

    async def start(self):
        return Capacity(max_model_len=256, kv_block_tokens=64, kv_blocks=4)

    async def stop(self):
        pass

    def generate(self, request_id, prompt, sampling):
        if self.interruptions:
            self.interruptions -= 1
            raise refusal_of(sampling, "Its process was ended", transient=True)
        return super().generate(request_id, prompt, sampling)


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    backend = Backend()
    monkeypatch.setattr(local, "check_before_serving", lambda *_: None)
    monkeypatch.setattr(local, "open_checkpoint", lambda _: described())
    monkeypatch.setattr(local, "load_tokenizer", lambda *_: Tokenizer(make_tokenizer()))
    monkeypatch.setattr(local, "create_backend", lambda *_: backend)
    return backend


async def run(folder, lines, **settings):
    """How many results were written, and how many of those are failures."""
    (folder / "in").write_text(
        "\n".join(json.dumps(line | {"custom_id": i}) for i, line in enumerate(lines))
    )
    with closing(ResultFile(str(folder / "out"))) as results:
        read = read_lines(Source(str(folder / "in")))
        await batch._Batch(Settings(concurrency=1, **settings), read, results, None).run()
    return results.written, results.failed


async def reply(_):
    headers = {"x-ignored-fields": "a%0Ab,truncation_side"}
    return web.json_response({"choices": []}, headers=headers)


@pytest.mark.parametrize("remote", [False, True])
def test_each_field_without_effect_is_named_once(tmp_path, caplog, remote):
    line = {"max_tokens": 5, "body": {"prompt": "Hi", "a\nb": 1, "truncation_side": "left"}}

    async def main():
        app = web.Application()
        app.router.add_post(COMPLETIONS, reply)
        async with Served(app) as server:
            return await run(tmp_path, [line] * 2, url=str(server.make_url("")) if remote else None)

    assert asyncio.run(main()) == (2, 0)
    assert [message for message in caplog.messages if "no effect" in message] == [
        f"{name!r} has no effect in line 1, and perhaps others."
        for name in ("max_tokens", "a\nb", "truncation_side")
    ]


@pytest.mark.parametrize(
    ("url", "unused"),
    [(None, {"--http_port"}), ("http://localhost", {"--http_port", "--max_model_len"})],
)
def test_only_flags_without_effect_are_named(caplog, url, unused):
    batch._warn_of_unused(Settings(url=url, max_model_len=64, max_num_seqs=4, http_port=1))
    assert {message.split()[0] for message in caplog.messages} == unused


def run_models(folder, models, **settings):
    lines = [{"body": {"prompt": "Hi", "model": model}} for model in models]
    return asyncio.run(run(folder, lines, **settings))


@pytest.mark.parametrize("most_held", [2, 1000])
def test_a_model_that_fails_every_line_ends_the_run(tmp_path, monkeypatch, most_held):
    monkeypatch.setattr(unserved, "MOST_HELD", most_held)
    with pytest.raises(StartupError, match=r"Line 1: The model 'gpt' does not exist.*'aya'"):
        run_models(tmp_path, ["gpt"] * 3, model_name="aya")
    assert run_models(tmp_path, ["gpt"] * 3, model_name="gpt") == (3, 0)


def test_a_wrong_model_among_right_ones_fails_only_its_line(tmp_path):
    assert run_models(tmp_path, ["gpt", "aya", "gpt"], model_name="aya") == (3, 2)
    assert run_models(tmp_path, ["gpt", "aya", "gpt"], model_name="aya") == (0, 0)
    served = {"model_name": "aya", "model_aliases": ("gpt",)}
    assert run_models(tmp_path, ["gpt", "aya", "gpt"], **served) == (2, 0)


def test_the_base_model_never_answers_for_an_adapter(tmp_path, backend):
    with pytest.raises(StartupError, match=r"'legal' does not exist.*--lora_modules"):
        run_models(tmp_path, ["legal"] * 2, model_dir="models/aya-8b/")
    assert not backend.seen
    assert run_models(tmp_path, ["legal", "aya-8b", None], model_dir="models/aya-8b/") == (3, 1)


def test_a_lost_grammar_is_tried_again(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)
    backend.interruptions = 4
    assert run_models(tmp_path, [None] * 2) == (2, 0)


@pytest.mark.parametrize("path", formats.BY_PATH)
def test_a_line_may_be_in_any_format(tmp_path, path):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    body = {COMPLETIONS: {"prompt": "Hi"}, "/v1/responses": {"input": "Hi"}}.get(path, chat)
    lines = [{"url": path, "body": body | {"model": Settings().model_name}}]
    assert [asyncio.run(run(tmp_path, lines)) for _ in range(2)] == [(1, 0), (0, 0)]
