"""The benchmark's arithmetic and plumbing. No test here judges a speed."""

import asyncio
import json
import time
from dataclasses import replace
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from tokenizers import Tokenizer

from ayaserver.settings import parse
from benchmarks.serving import client
from benchmarks.serving.contenders import CONTENDERS, KvCache, server_command
from benchmarks.serving.models import MODELS, prepare
from benchmarks.serving.rounds import Reply, alternate, summarize
from benchmarks.serving.workloads import WORKLOADS, Interrupted, Workload
from tests.support.vllm import needs_vllm

CACHE = KvCache(tokens=9000, bytes=2**30)


def test_figures_follow_from_the_arrivals():
    replies = [Reply(0.0, [0.1, 0.2, 0.3], 3), Reply(0.0, [0.3, 0.4, 1.0], 3)]
    assert summarize(Workload("", 2, 8, 3), replies) == pytest.approx(
        {
            "tokens_per_s": 6.0,
            "first_token_ms": 200.0,
            "between_tokens_p99_ms": 600.0,
        }
    )


def test_a_reply_that_ends_early_does_not_count():
    with pytest.raises(RuntimeError, match="asked for 3 tokens and got 2"):
        summarize(Workload("", 1, 8, 3), [Reply(0.0, [0.1, 0.2], 2)])


def test_the_warm_up_is_not_timed_and_no_prompt_comes_twice():
    seen, seconds = [], iter([100.0, 1.0, 4.0, 2.0])

    def run(workload, prompts):
        seen.extend(map(tuple, prompts))
        return [Reply(0.0, [next(seconds)], 1)]

    [figures] = alternate({("a", "1"): run}, {"1": Workload("", 1, 8, 1)}, 256_000, 3, 600).values()
    assert (figures["tokens_per_s"], figures["rounds"]) == (0.5, 3)
    assert len(set(seen)) == 4


def test_rounds_alternate_with_equal_prompts_and_a_failure_costs_one_cell():
    calls = []

    def runner(name):
        def run(workload, prompts):
            calls.append((name + workload.title, str(prompts)))
            if name == "c":
                raise RuntimeError("refused")
            return [Reply(0.0, [1.0], 1)]

        return run

    workloads = {work: Workload(work, 1, 8, 1) for work in "12"}
    runs = {(name, work): runner(name) for name, work in ("a1", "b1", "c1", "a2")}
    outcomes = alternate(runs, workloads, 256_000, repeats=3, seconds=600)
    assert " ".join(cell for cell, _ in calls) == "a2 c1 b1 a1 a1 b1 a2 a2 b1 a1 a1 b1 a2"
    ours, theirs = ([prompts for cell, prompts in calls if cell == side] for side in ("a1", "b1"))
    assert ours == theirs and len(set(ours)) == 4
    assert str(outcomes.pop(("c", "1"))) == "refused"
    assert [figures["rounds"] for figures in outcomes.values()] == [3, 3, 3]

    outcomes = alternate(runs, workloads, 256_000, repeats=3, seconds=0)
    assert outcomes["a", "1"]["rounds"] == outcomes["b", "1"]["rounds"] == 1


def shared_tokens(prompts):
    return sum(len(set(tokens)) == 1 for tokens in zip(*prompts, strict=True))


@pytest.mark.parametrize(("name", "shared"), [("wikimedia", 1400), ("document", 7000), ("64", 0)])
def test_a_prefix_is_shared_within_a_round_and_cached_once(name, shared):
    workload = WORKLOADS[name]
    first, second = workload.prompts(256_000), workload.prompts(256_000)
    assert {len(prompt) for prompt in first} == {workload.tokens_in}
    assert shared_tokens(first) == shared and first[0][:8] != second[0][:8]
    ends = range(64, workload.tokens_in + workload.tokens_out + 64, 64)
    blocks = sum(1 if end <= shared else workload.requests for end in ends)
    assert blocks <= workload.kv_tokens // 64 <= blocks + workload.requests + 4
    assert shared_tokens(workload.warm_up().prompts(256_000)) == shared


def served_by(answer, workload, *watch):
    async def serve_a_round():
        async with RawTestServer(answer, handler_cancellation=True) as server:
            url, prompts = str(server.make_url("")), workload.prompts(1000)
            return await asyncio.to_thread(client.run_round, url, workload, prompts, *watch)

    return asyncio.run(serve_a_round())


def test_the_client_sends_each_request_at_its_time_with_its_lengths_and_fields():
    fields = {"model": "a"}, {"model": "b"}
    chat = Interrupted("", 2, 10, 8, fields, articles=1, article_tokens=40, after_seconds=0.1)
    seen = []

    async def answer(request):
        body = await request.json()
        seen.append((len(body["prompt"]), body["model"]))
        chunk = {"choices": [{"text": "x"}], "usage": {"completion_tokens": body["max_tokens"]}}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\n")

    began, replies = time.perf_counter(), served_by(answer, chat)
    assert sorted(seen) == [(10, "a"), (10, "b"), (40, "a")]
    assert [reply.tokens for reply in replies] == [8, 8, 1]
    assert replies[2].sent - began > 0.1


def test_the_client_holds_no_request_back_and_hangs_up_when_told():
    async def answer(request):
        stream = web.StreamResponse()
        await stream.prepare(request)
        await stream.write(b'data: {"choices": [{"text": "x"}]}\n\n')
        await asyncio.Event().wait()

    def is_over(_now, replies):
        return sum(len(reply.arrivals) for reply in replies) == 150

    assert len(served_by(answer, Workload("", 150, 8, 8), is_over)) == 150


def test_a_refusal_ends_the_round_with_its_reason():
    async def answer(_request):
        return web.Response(status=429, text="full")

    with pytest.raises(RuntimeError, match="status 429: full"):
        served_by(answer, replace(WORKLOADS["arrivals"], rate=0.01))


def test_the_generated_tokenizer_has_text_for_every_id(tmp_path):
    folder = prepare(MODELS["8b"], "plain", tmp_path)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = tokenizer.decode_batch([[token] for token in range(256_000)], skip_special_tokens=False)
    assert all(text and text.isascii() and text.isprintable() for text in texts)


@needs_vllm
def test_vllm_takes_the_flags_that_it_gets_on_a_card():
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser())
    for name, each in (pair for pair in CONTENDERS.items() if pair[1].program == "vllm"):
        command = server_command(each, MODELS["32b"], Path("m"), 1, "bfloat16", True, CACHE)
        options = parser.parse_args(command[command.index("serve") + 1 :])
        graph_tokens = 1024 if name.startswith("vllm-graphs") else 512
        assert not options.enforce_eager and options.max_cudagraph_capture_size == graph_tokens
        assert options.load_format == "dummy" and options.max_num_batched_tokens == 8192
        assert (options.max_num_seqs, options.kv_cache_memory_bytes) == (128, 2**30)
        assert options.kv_cache_dtype == each.kv_cache_dtype


def test_our_server_takes_its_flags_and_by_default_chooses_its_own_steps():
    for name, each in CONTENDERS.items():
        if each.program == "ayaserver":
            command = server_command(each, MODELS["8b"], Path("m"), 1, "bfloat16", True, CACHE)
            _, settings = parse(command[3:], {})
            assert settings.max_num_batched_tokens == (each.step_tokens or None)
            assert (settings.max_num_seqs, settings.kv_cache_tokens) == (128, 9000)
            assert settings.kv_cache_dtype == ("fp8" if "kv8" in name else "auto")
