"""One server a backend and model, shared by this folder's tests and stopped after them."""

import pytest
from huggingface_hub import snapshot_download

from tests.support.api import Api
from tests.support.checkpoints import make_checkpoint
from tests.support.server import running_server
from tests.support.vllm import CPU_ENV, CPU_FLAGS, needs_vllm


@pytest.fixture(scope="package", params=["torch", pytest.param("vllm", marks=needs_vllm)])
def serve(request):
    def start(folder, *flags):
        if request.param == "vllm":
            return running_server(folder, *CPU_FLAGS, *flags, env=CPU_ENV)
        return running_server(folder, "--backend", "torch", "--dtype", "float32", *flags)

    return start


@pytest.fixture(scope="package")
def checkpoint(tmp_path_factory):
    """Its context is long enough that an answer which fills it takes many seconds."""
    return make_checkpoint(tmp_path_factory.mktemp("http"), max_position_embeddings=8192)


@pytest.fixture(scope="package")
def api(serve, checkpoint):
    """A tiny random model with one token a byte. It runs 8 sequences, and queues 8 more."""
    sizes = ("--max_num_seqs", 8, "--max_queued_requests", 8, "--kv_cache_tokens", 16384)
    with serve(checkpoint, *sizes, "--api_key", "sesame", "--log_format", "json") as server:
        yield Api(server, "sesame")


@pytest.fixture(scope="package")
def smollm2(serve):
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors", "*.txt"]
    )
    sizes = ("--max_num_seqs", 4, "--max_model_len", 256, "--max_num_batched_tokens", 64)
    with serve(folder, *sizes, "--kv_cache_tokens", 1024) as server:
        yield Api(server)
