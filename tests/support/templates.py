"""Real chat templates on the tiny vocabulary, and the prompts that we and transformers make."""

import functools
from pathlib import Path

import pytest

from ayaserver.api.formats import CHAT
from ayaserver.api.prepare.jobs import tokenize
from ayaserver.api.prepare.served import ServedModel
from ayaserver.text.tokenizer import Tokenizer
from tests.support.dialects import TEMPLATES, speaking, with_template

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"

# Each real template's dialect, and whether it shows documents.
REAL = {
    "aya-expanse-8b": ("described", False),
    "aya-23-35b": ("described", False),
    "tiny-aya": ("described", False),
    "command-r-v01": ("command_r", True),
    "command-r7b": ("described", True),
    "CohereForAI-c4ai-command-r-plus-tool_use": ("command_r", False),
    "CohereForAI-c4ai-command-r7b-12-2024-tool_use": ("cohere2", True),
    "Qwen-Qwen3-0.6B": ("hermes", False),
    "ibm-granite-granite-4.0": ("hermes", True),
    "meta-llama-Llama-3.1-8B-Instruct": ("llama", False),
    "mistralai-Mistral-Nemo-Instruct-2407": ("mistral", False),
}
NEMO, PLUS = "mistralai-Mistral-Nemo-Instruct-2407", "CohereForAI-c4ai-command-r-plus-tool_use"
LLAMA, COHERE2 = "meta-llama-Llama-3.1-8B-Instruct", "CohereForAI-c4ai-command-r7b-12-2024-tool_use"


@functools.cache
def model(name):
    """A small template of ours or a real one, on the tiny vocabulary."""
    if name in TEMPLATES:
        return speaking(name)
    folder = DATA / "chat-templates"
    if not folder.is_dir():
        pytest.skip("real chat templates are not beside this checkout")
    if name == "command-r-v01":
        parts = ("default", "tool_use", "rag")
        return with_template({p: (folder / f"{name}-{p}.jinja").read_text() for p in parts})
    source = (folder / f"{name}.jinja").read_text()
    if name == PLUS:
        default = (folder / "command-r-v01-default.jinja").read_text()
        return with_template({"default": default, "tool_use": source})
    return with_template(source)


@functools.cache
def served(pretrained):
    return ServedModel(
        tokenizer=Tokenizer(pretrained),
        vocab_size=len(pretrained),
        max_model_len=2**17,
        eos_token_ids=(),
        reads_predictions=False,
    )


def ours(pretrained, messages, **fields):
    request, _ = CHAT.read({"messages": messages, **fields})
    return tokenize(request, served(pretrained))[0]


def theirs(pretrained, messages, **fields):
    return pretrained.apply_chat_template(messages, add_generation_prompt=True, **fields).input_ids
