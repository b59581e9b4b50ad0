"""The image's `vllm` command, as KServe's LLMInferenceService runs it."""

import os
import signal
import subprocess
import sys
from importlib import metadata

import pytest

from tests.support.api import Api
from tests.support.checkpoints import make_checkpoint
from tests.support.dialects import QUESTION, TEMPLATES, WEATHER, with_template
from tests.support.server import running_server

VLLM = [sys.executable, "-P", "-m", "ayaserver.commands.as_vllm"]
NAMES = ["qwen3-14b", "publishers/llm/models/qwen3-14b"]
# What KServe 0.20's template comes to. The test's own port follows in "$@".
KSERVE = f"""eval "exec vllm serve $MODEL --served-model-name {" ".join(NAMES)} --port 8000 \
--disable-access-log-for-endpoints /health,/metrics,/ping --shutdown-timeout 40 \
$VLLM_ADDITIONAL_ARGS $@" """
# Wikimedia's flags for Qwen3-14B, with sizes for a tiny model.
WIKIMEDIA = """--max-model-len 512 --gpu-memory-utilization 0.9 --max-num-seqs 4 \
--max-num-batched-tokens 256 --kv-cache-dtype fp8 --block-size 64 --attention-backend TRITON_ATTN \
--reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes \
--exclude-tools-when-tool-choice-none --default-chat-template-kwargs '{"enable_thinking":false}'"""
VARIABLES = {
    "VLLM_ADDITIONAL_ARGS": WIKIMEDIA,
    "VLLM_LOGGING_LEVEL": "INFO",
    "VLLM_API_KEY": "open-sesame",
    "VLLM_ROCM_USE_AITER": "0",
    "VLLM_USE_V2_MODEL_RUNNER": "0",
    "MAX_JOBS": "1",
}
# As Qwen3's does, this thinks unless it is told not to.
TEMPLATE = TEMPLATES["hermes"].replace(
    "{% if enable_thinking %}<think>\n", "{% if enable_thinking is false %}<think></think>"
)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    root = tmp_path_factory.mktemp("as_vllm")
    model = make_checkpoint(root / "model", "qwen3")
    with_template(TEMPLATE).save_pretrained(model)
    (root / "vllm").write_text(f'#!/bin/sh\nexec {" ".join(VLLM)} "$@"\n')
    (root / "vllm").chmod(0o755)
    env = VARIABLES | {"MODEL": str(model), "PATH": f"{root}:{os.environ['PATH']}"}
    with running_server(None, env=env, program=["bash", "-c", KSERVE, "--"]) as server:
        yield Api(server, key="open-sesame")


def test_the_torch_backend_answers_under_both_names(api):
    chat = {"messages": QUESTION, "max_tokens": 8, "temperature": 0}
    first, second = (api.choice(model=name, **chat)["message"] for name in NAMES)
    assert first == second and first["content"]
    assert [model.id for model in api.openai.models.list()] == NAMES
    assert Api(api.server).post(model=NAMES[0], **chat).status_code == 401
    log = api.server.log()
    assert "`vllm serve` starts ayaserver" in log and "using the torch backend" in log
    assert "only tune vLLM: --block-size, --attention-backend." in log
    assert "sesame" not in log


def test_the_flags_shape_the_prompt(api):
    def prompt_tokens(**fields):
        reply = api.whole(model=NAMES[0], messages=QUESTION, max_tokens=1, **fields)
        return reply["usage"]["prompt_tokens"]

    plain = prompt_tokens()
    assert prompt_tokens(chat_template_kwargs={"enable_thinking": True}) == plain - 2
    assert prompt_tokens(tools=[WEATHER], tool_choice="none") == plain
    assert prompt_tokens(tools=[WEATHER]) > plain


def test_sighup_is_logged_and_the_server_goes_on(api):
    api.server.process.send_signal(signal.SIGHUP)
    api.server.wait_for(lambda: "SIGHUP has no effect" in api.server.log())
    assert api.choice(model=NAMES[0], prompt="Hello", max_tokens=1)


@pytest.mark.vllm
def test_the_version_is_vllms():
    done = subprocess.run([*VLLM, "--version"], capture_output=True, text=True, check=True)
    assert done.stdout == f"{metadata.version('vllm')}\n"


@pytest.mark.vllm
def test_other_commands_reach_vllm():
    done = subprocess.run([*VLLM, "chat", "--help"], capture_output=True, text=True, check=True)
    assert "usage: vllm chat" in done.stdout
