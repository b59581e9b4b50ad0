"""The benchmark's arithmetic and plumbing. No test here judges a speed."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from tokenizers import Tokenizer

from ayaserver.settings import parse
from benchmarks.serving import client
from benchmarks.serving.contenders import CONTENDERS, server_command
from benchmarks.serving.models import MODELS, prepare
from benchmarks.serving.rounds import Reply, alternate, summarize
from benchmarks.serving.workloads import MAX_MODEL_LEN, WORKLOADS, Traffic, Workload
from tests.support.vllm import needs_vllm


def test_figures_follow_from_the_arrivals():
    replies = [Reply(0.0, [0.1, 0.2, 0.3], 3), Reply(0.0, [0.3, 0.4, 1.0], 3)]
    assert summarize(Workload("", 2, 8, 3), replies) == pytest.approx(
        {
            "tokens_per_s": 6.0,
            "first_token_ms": 200.0,
            "first_token_p99_ms": 300.0,
            "request_ms": 650.0,
            "between_tokens_p99_ms": 600.0,
            "decode_tokens_per_s": 4 / 0.9,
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


def test_steady_traffic_is_poisson_and_every_round_is_the_same_work():
    traffic = replace(WORKLOADS["steady"], rate=8.0)
    rounds = [traffic.in_round(number) for number in range(50)]
    gaps = [b - a for each in rounds for a, b in pairwise(each.delays())]
    assert statistics.mean(gaps) == pytest.approx(1 / 8, rel=0.03)
    assert statistics.stdev(gaps) == pytest.approx(1 / 8, rel=0.05)

    first, second = (each.prompt_lengths() for each in rounds[:2])
    assert first != second and sorted(first) == sorted(second)
    assert (min(first), max(first)) == (200, 7000)
    assert abs(statistics.correlation(first, rounds[0].answer_lengths())) < 0.3
    assert max(first) + max(traffic.answer_lengths()) <= MAX_MODEL_LEN

    burst = traffic.burst()
    assert not any(burst.delays())
    assert statistics.mean(burst.prompt_lengths()) == pytest.approx(statistics.mean(first), 0.02)
    assert sum(burst.prompt_lengths() + burst.answer_lengths()) < traffic.kv_tokens


def test_the_client_sends_each_request_at_its_time_with_its_lengths_and_fields():
    fields = {"model": "a"}, {"model": "b"}
    traffic = Traffic("", 3, 40, 8, fields=fields, least_in=10, least_out=2, rate=10)
    seen = {}

    async def answer(request):
        body = await request.json()
        seen[len(body["prompt"])] = body["model"]
        chunk = {"choices": [{"text": "x"}], "usage": {"completion_tokens": body["max_tokens"]}}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\n")

    async def serve_a_round():
        async with RawTestServer(answer) as server:
            url = str(server.make_url(""))
            return await asyncio.to_thread(client.run_round, url, traffic, traffic.prompts(1000))

    began, replies = time.perf_counter(), asyncio.run(serve_a_round())
    assert [seen[length] for length in traffic.prompt_lengths()] == ["a", "b", "a"]
    assert [reply.tokens for reply in replies] == traffic.answer_lengths()
    assert all(r.sent - began > delay for r, delay in zip(replies, traffic.delays(), strict=True))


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
    for name in (name for name, each in CONTENDERS.items() if each.program == "vllm"):
        command = server_command(CONTENDERS[name], MODELS["32b"], Path("m"), 1, "bfloat16", True)
        options = parser.parse_args(command[command.index("serve") + 1 :])
        assert not options.enforce_eager and options.gpu_memory_utilization == 0.95
        assert options.max_cudagraph_capture_size == (64 if name == "vllm-lora" else 512)
        assert options.load_format == "dummy" and options.max_num_batched_tokens == 8192
        assert options.kv_cache_dtype == ("fp8" if "kv8" in name else "auto")


def test_our_engine_takes_its_flags_and_chooses_its_own_steps():
    for name in (name for name, each in CONTENDERS.items() if each.engine == "torch"):
        command = server_command(CONTENDERS[name], MODELS["8b"], Path("m"), 1, "bfloat16", True)
        _, settings = parse(command[3:], {})
        assert settings.max_num_batched_tokens is None
        assert settings.kv_cache_dtype == ("fp8" if "kv8" in name else "auto")


def run_benchmark(tiny, folder, *flags):
    config = json.loads((tiny() / "config.json").read_text()) | {"max_position_embeddings": 8192}
    (folder / "config.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "benchmarks.serving", "--models", folder, "--output", folder]
    command += ["--workloads=one", "--repeats=1", *flags]
    env = os.environ | {"OMP_NUM_THREADS": "1", "TRITON_INTERPRET": "0"}
    status = subprocess.run(command, cwd=Path(__file__).parents[2], env=env).returncode
    return status, json.loads((folder / "results.json").read_text())["entries"]


def test_the_command_times_a_real_server(tiny, tmp_path):
    status, [entry] = run_benchmark(tiny, tmp_path, "--contenders=ayaserver")
    assert status == 0, entry
    assert entry["workloads"]["one"]["tokens_per_s"] > 0
    assert 0 < entry["weights_bytes"] < entry["planned_bytes"]
    assert "| One request |\n|---|--:|\n| ayaserver |" in (tmp_path / "report.md").read_text()


def test_a_failure_is_recorded_and_the_run_goes_on(tiny, tmp_path):
    flags = ("--contenders", "ayaserver", "transformers", "--server_args=--no_such_flag")
    status, (failed, peer) = run_benchmark(tiny, tmp_path, *flags)
    assert status == 1
    assert "--no_such_flag" in failed["log_tail"][-1]
    assert peer["workloads"]["one"]["tokens_per_s"] > 0
