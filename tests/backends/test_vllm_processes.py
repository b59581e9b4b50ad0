"""vLLM over several processes and nodes, and what is left when one of them fails.

A start takes half a minute, so each test goes on to break the server that it started.
"""

import contextlib
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from safetensors.torch import load_file, save_file

from tests.support.api import Api
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.server import PATIENCE, free_port, running_server
from tests.support.vllm import VLLM_ENV, VLLM_FLAGS, needs_vllm

pytestmark = needs_vllm

PROMPT = [1, *range(20, 170)]


def serving(folder, *flags, wait=True):
    return running_server(folder, *VLLM_FLAGS, *flags, env=VLLM_ENV, wait=wait)


def complete(server, **fields):
    body = {"model": "tiny", "prompt": PROMPT, "temperature": 0, "ignore_eos": True} | fields
    return httpx.post(f"{server.url}/v1/completions", json=body, timeout=PATIENCE, trust_env=False)


def scores(server, prompt, max_tokens=0):
    reply = complete(server, prompt=prompt, max_tokens=max_tokens, echo=True, logprobs=1)
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"][0]["logprobs"]["token_logprobs"][1:]


def assert_exact(server, folder):
    """Over the prompt and then four greedy tokens, the same as transformers in one process."""
    tokens = list(PROMPT)
    for _ in range(4):
        tokens.append(int(reference_logprobs(folder, tokens)[-1].argmax()))
    assert scores(server, PROMPT, 4) == pytest.approx(reference_scores(folder, tokens), abs=1e-4)


def reference_scores(folder, tokens):
    return reference_logprobs(folder, tokens)[range(len(tokens) - 1), tokens[1:]].tolist()


def family(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def named(server, title):
    def titled(process):
        with contextlib.suppress(psutil.Error):
            return title in " ".join(process.cmdline())

    return [process for process in family(server) if titled(process)]


def listening_on(server):
    sockets = [each for process in family(server) for each in process.connections("tcp")]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def assert_gone(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert processes
    deadline = time.monotonic() + 60
    while left := [process for process in processes if alive(process)]:
        assert time.monotonic() < deadline, left
        time.sleep(0.1)


def changed_copy(folder, copy, change):
    shutil.copytree(folder, copy)
    tensors = load_file(copy / "model.safetensors")
    change(tensors)
    save_file(tensors, copy / "model.safetensors", {"format": "pt"})
    return copy


def test_one_process_is_exact_and_a_hang_ends_it(tmp_path):
    # Windows split vLLM's cache among groups of layers. The context is longer than the config's.
    layers = {"num_hidden_layers": 4, "layer_types": ["sliding_attention"] * 3 + ["full_attention"]}
    sizes = {"sliding_window": 256, "max_position_embeddings": 128}
    folder = make_checkpoint(tmp_path, "cohere2", **layers, **sizes)
    with serving(
        folder,
        "--kv_cache_tokens=256",
        "--allow_long_max_model_len",
        "--engine_timeout=15",
        "--max_model_len=256",
        "--max_num_batched_tokens=128",
        "--log_format=json",
    ) as server:
        assert_exact(server, folder)
        [cache] = [s.labels for s in Api(server).samples() if s.name == "vllm:cache_config_info"]
        assert 256 <= int(cache["block_size"]) * int(cache["num_gpu_blocks"]) <= 512
        full = (PROMPT * 2)[:256]  # leaves no room for the token that vLLM must generate
        assert scores(server, full) == pytest.approx(reference_scores(folder, full), abs=1e-4)

        longer_than_a_step = complete(server, prompt=PROMPT[::-1], temperature=1, seed=1)
        assert longer_than_a_step.status_code == 200

        assert listening_on(server) == {"127.0.0.1"}
        processes = family(server)
        named(server, "EngineCore")[0].suspend()
        assert complete(server).status_code in (500, 503)
        assert server.process.wait(PATIENCE) == 1
        assert "hung" in server.termination_log()
        assert_gone(processes)
        messages = [json.loads(line)["message"] for line in server.log().splitlines()]
        assert any(message.startswith("vLLM: ") for message in messages)


def test_tensor_parallel_is_exact_and_a_dead_worker_ends_it(tiny):
    with serving(tiny(), "--tensor_parallel_size=2") as server:
        assert_exact(server, tiny())
        assert listening_on(server) == {"127.0.0.1"}

        processes, workers = family(server), named(server, "Worker_TP")
        assert len(workers) == 2
        mapped = [Path(region.path) for worker in workers for region in worker.memory_maps()]
        workers[1].suspend()
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(complete, server)
            time.sleep(1)
            workers[1].kill()
        assert reply.result().status_code in (500, 503)
        assert server.process.wait(PATIENCE) == 1
        assert "vLLM failed" in server.termination_log()
        assert_gone(processes)
        assert not [path for path in mapped if path.parent == Path("/dev/shm") and path.exists()]


def test_two_nodes_are_exact_and_end_together(tiny):
    flags = ("--tensor_parallel_size=2", "--nnodes=2", "--master_addr=127.0.0.1")
    flags += (f"--master_port={free_port()}",)
    with (
        serving(tiny(), *flags, "--node_rank=1", wait=False) as second,
        serving(tiny(), *flags, "--node_rank=0") as first,
    ):
        assert_exact(first, tiny())
        assert second.status("/v2/health/live") == 200
        assert second.status("/v2/health/ready") == 503

        processes = family(first) + family(second)
        first.process.kill()
        assert second.process.wait(PATIENCE) == 1
        assert "Node 0 has ended" in second.termination_log()
        assert "vLLM: Launching" in second.log()
        assert_gone(processes)


@pytest.mark.parametrize(("signal", "status"), [("terminate", 0), ("kill", -9)])
def test_a_front_that_ends_during_loading_leaves_nothing(tiny, signal, status):
    with serving(tiny(), wait=False) as server:
        server.wait_for(lambda: named(server, "multiprocessing.spawn"))
        processes = family(server)
        getattr(server.process, signal)()
        assert server.process.wait(PATIENCE) == status
        assert_gone(processes)


def test_a_broken_tensor_is_named_before_vllm_starts(tiny, tmp_path):
    name = "model.layers.1.mlp.up_proj.weight"
    folder = changed_copy(tiny(), tmp_path / "model", lambda all: all[name][3].fill_(float("nan")))
    with serving(folder, wait=False) as server:
        assert server.process.wait(PATIENCE) == 1
        assert name in server.termination_log()
        assert "Initializing" not in server.log()


def test_logits_that_overflow_fail_only_their_request(tiny, tmp_path):
    # Finite in float16, until Granite multiplies it by 3.
    def enlarge(tensors):
        tensors["model.embed_tokens.weight"][7] = 3e4

    folder = changed_copy(tiny("granite"), tmp_path / "model", enlarge)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"pad_token_id": None}))
    with serving(folder, "--dtype=float16") as server:
        reply = complete(server, prompt=[1, 7, 9])
        assert reply.status_code == 500
        assert "not finite" in reply.json()["error"]["message"]
        with Api(server).unread(prompt=[1], max_tokens=400, logprobs=1, temperature=0):
            assert complete(server, prompt=[1, 7, 9], logprobs=1).status_code == 500
        assert complete(server, prompt=[1, 8, 9]).status_code == 200

        for token, fields in ((8, {}), (9, {"logprobs": 0})):
            prefix = [token] * 130
            assert complete(server, prompt=[*prefix, 7], **fields).status_code == 500
            assert complete(server, prompt=prefix, **fields).status_code == 200
