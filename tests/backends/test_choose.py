import logging
import subprocess
import sys
from dataclasses import replace

import pytest

from ayaserver.backends import choose
from ayaserver.backends.choose import choose_backend, create_backend
from ayaserver.backends.vllm import VllmBackend
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.errors import StartupError
from ayaserver.settings import Settings
from tests.support.vllm import needs_vllm

VLLM_ONLY = [
    ("tensor_parallel_size", 2),
    ("pipeline_parallel_size", 2),
    ("kv_cache_dtype", "fp8_e5m2"),
]


@pytest.fixture(scope="module")
def checkpoint(tiny):
    return open_checkpoint(Settings(model_dir=str(tiny())))


@pytest.mark.parametrize("quantization", ["none", "int8", "fp8", "nf4"])
def test_torch_is_the_default(checkpoint, quantization):
    assert choose_backend(Settings(quantization=quantization), checkpoint)[0] == "torch"


@pytest.mark.parametrize(("name", "value"), VLLM_ONLY)
def test_what_torch_lacks_goes_to_vllm_or_is_refused(checkpoint, name, value):
    backend, reason = choose_backend(Settings(**{name: value}), checkpoint)
    assert backend == "vllm"
    assert f"--{name} {value}" in reason
    with pytest.raises(StartupError, match=f"--{name} {value}.*--backend vllm"):
        choose_backend(Settings(backend="torch", **{name: value}), checkpoint)


@needs_vllm
def test_another_family_goes_to_vllm_and_the_log_says_why(tiny, caplog):
    settings = Settings(model_dir=str(tiny("olmo2")))
    checkpoint = open_checkpoint(settings)
    with caplog.at_level(logging.INFO, "ayaserver"):
        assert isinstance(create_backend(settings, checkpoint), VllmBackend)
    assert "olmo2" in caplog.text
    with pytest.raises(StartupError, match="olmo2"):
        create_backend(replace(settings, backend="torch"), checkpoint)


@pytest.mark.parametrize(
    ("asked", "changes"),
    [("none", {}), ("fp8", {}), ("none", {"quantization": "gptq"}), ("none", {"family": "qwen3"})],
)
def test_an_unknown_flag_does_not_choose_vllm(checkpoint, asked, changes):
    checkpoint, settings = replace(checkpoint, **changes), Settings(quantization=asked)
    assert choose_backend(settings, checkpoint)[0] == "torch"
    with pytest.raises(StartupError, match=r"--cpu-offload-gb.*--backend vllm"):
        choose_backend(replace(settings, vllm_args=("--cpu-offload-gb", "4")), checkpoint)


def test_without_vllm_the_message_says_how_to_install_it(checkpoint, monkeypatch):
    monkeypatch.setattr(choose, "find_spec", lambda name: None)
    with pytest.raises(StartupError, match=r"tensor_parallel_size.*pip install 'ayaserver\[vllm]'"):
        create_backend(Settings(tensor_parallel_size=2), checkpoint)


def test_the_front_imports_neither_vllm_nor_torch_for_a_backend():
    modules = "sys, ayaserver.backends.choose, ayaserver.backends.vllm.rules"
    code = f"import {modules}; sys.exit('vllm' in sys.modules or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
