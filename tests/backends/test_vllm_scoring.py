"""On a card, vLLM scores a long prompt in chunks, since it plans no room for the logits."""

import pytest
import torch

from tests.support.api import Api
from tests.support.checkpoints import reference_logprobs
from tests.support.server import running_server
from tests.support.vllm import ON_CARD, VLLM_ENV, VLLM_FLAGS, needs_vllm

pytestmark = [needs_vllm, pytest.mark.skipif(not ON_CARD, reason="a CPU takes a prompt whole")]


def test_a_lone_prompt_of_several_chunks_gets_all_its_scores(api_checkpoint):
    flags = *VLLM_FLAGS, "--kv_cache_tokens=16384", "--long_prefill_token_threshold=64"
    prompt = [10 + 7 * place % 200 for place in range(500)]
    with running_server(api_checkpoint, *flags, env=VLLM_ENV) as server:
        scored = Api(server).choice(prompt=prompt, max_tokens=0, echo=True, logprobs=0)
    expected = reference_logprobs(api_checkpoint, prompt)[range(499), prompt[1:]]
    found = torch.tensor(scored["logprobs"]["token_logprobs"][1:])
    assert (found - expected).abs().max() < 1e-3
