"""Servers that the tests of any folder can use. Each starts once for each backend.

A test that uses one must leave it idle and able to answer. `-k torch` runs one backend's cases, and
`@pytest.mark.only_on("torch")` gives a test no others.
"""

import contextlib

import pytest
from huggingface_hub import snapshot_download

from tests.support.server import running_server
from tests.support.vllm import VLLM_ENV, VLLM_FLAGS, needs_vllm


@contextlib.contextmanager
def _client(backend, folder, *flags, key=None):
    from tests.support.api import Api  # `openai` takes a second to import

    on_torch = ("--backend", "torch", "--dtype", "float32"), None
    choice, env = (VLLM_FLAGS, VLLM_ENV) if backend == "vllm" else on_torch
    flags += ("--api_key", key) if key else ()
    with running_server(folder, *choice, *flags, env=env) as server:
        yield Api(server, key)


@pytest.fixture(scope="session", params=["torch", pytest.param("vllm", marks=needs_vllm)])
def shared_backend(request):
    return request.param


@pytest.fixture(scope="session")
def api_checkpoint(tmp_path_factory):
    """Its context is long enough that an answer which fills it takes many seconds."""
    from tests.support.checkpoints import make_checkpoint

    return make_checkpoint(tmp_path_factory.mktemp("api"), max_position_embeddings=8192)


@pytest.fixture(scope="session")
def api(shared_backend, api_checkpoint):
    """A tiny random model with one token a byte. It runs 8 sequences, and queues 8 more."""
    flags = ("--max_num_seqs", 8, "--max_queued_requests", 8, "--kv_cache_tokens", 16384)
    flags += ("--log_format", "json")
    with _client(shared_backend, api_checkpoint, *flags, key="sesame") as client:
        yield client


@pytest.fixture(scope="session")
def smollm2(shared_backend):
    """A model that writes real text."""
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors", "*.txt"]
    )
    sizes = ("--max_num_seqs", 4, "--max_model_len", 256, "--max_num_batched_tokens", 64)
    with _client(shared_backend, folder, *sizes, "--kv_cache_tokens", 1024) as client:
        yield client
