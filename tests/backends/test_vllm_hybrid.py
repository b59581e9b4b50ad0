"""Wikimedia's flags for Qwen3.6-27B, on a tiny random model of that family.

Our CPU build of vLLM has no kernels for its linear attention, nor for an FP8 cache.
"""

import json
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.support.api import Api
from tests.support.checkpoints import SHAPES
from tests.support.dialects import QUESTION, TEMPLATES, WEATHER, with_template
from tests.support.server import running_server
from tests.support.vllm import ON_CARD, needs_vllm

pytestmark = [needs_vllm, pytest.mark.skipif(not ON_CARD, reason="needs a card with FP8")]

NAMES = ["qwen3-27b", "publishers/llm/models/qwen3-27b"]
FLAGS = """--max-model-len 2048 --gpu-memory-utilization 0.1 --max-num-seqs 4
--max-num-batched-tokens 2048 --kv-cache-dtype fp8 --block-size 64 --attention-backend TRITON_ATTN
--reasoning-parser qwen3 --enable-auto-tool-choice --exclude-tools-when-tool-choice-none
--default-chat-template-kwargs {"enable_thinking":false} --tool-call-parser qwen3_coder
--trust-remote-code --language-model-only --skip-mm-profiling"""
# For a quick start, without FlashInfer, on a card that other tests share.
QUICK = "--enforce-eager", "--gdn-prefill-backend=triton", f"--kv-cache-memory-bytes={2**28}"
NO_TUNING = {"VLLM_TRITON_FORCE_FIRST_CONFIG": "1", "TORCH_COMPILE_DISABLE": "1"}

TEXT = SHAPES | {
    "hidden_size": 512,
    "intermediate_size": 512,
    "max_position_embeddings": 2048,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "initializer_range": 0.03,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
    },
}
VISION = {"depth": 1, "hidden_size": 128, "num_heads": 2, "intermediate_size": 128}


def test_their_flags_serve_a_hybrid_model(tmp_path):
    torch.manual_seed(0)
    vision = VISION | {"out_hidden_size": TEXT["hidden_size"]}
    config = AutoConfig.for_model("qwen3_5", text_config=TEXT, vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path)
    with_template(TEMPLATES["qwen_xml"]).save_pretrained(tmp_path)
    prompt = list(range(10, 110))
    with torch.no_grad():
        logits = model.float()(input_ids=torch.tensor([prompt])).logits[0]
    expected = logits.log_softmax(-1)[range(99), prompt[1:]]

    program = [sys.executable, "-P", "-m", "ayaserver.commands.as_vllm", "serve", tmp_path]
    flags = "--served-model-name", *NAMES, *FLAGS.split(), *QUICK
    with running_server(None, *flags, program=program, env=NO_TUNING) as server:
        api = Api(server)
        assert "using the vllm backend" in server.log()
        scored = api.choice(model=NAMES[0], prompt=prompt, max_tokens=0, echo=True, logprobs=0)
        found = torch.tensor(scored["logprobs"]["token_logprobs"][1:])
        assert (found - expected).abs().mean() < 0.15 * expected.std()

        calling = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False}
        for name in NAMES:
            choice = api.choice(model=name, messages=QUESTION, max_tokens=300, seed=0, **calling)
            [call] = choice["message"]["tool_calls"]
            assert json.loads(call["function"]["arguments"])["city"] in ("Paris", "東京")
