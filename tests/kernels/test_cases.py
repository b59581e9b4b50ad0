"""The cases themselves."""

import pytest
import torch

from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import require_close, run_case
from ayaserver.kernels.suite import Kernels


@pytest.mark.parametrize("name", ["rope", "attention", "tree_attention"])
def test_a_large_cache_changes_no_result(name):
    small, large = (
        Cases(device=torch.device("cpu"), heads=2, kv_heads=1, cache_blocks=blocks)
        for blocks in (0, 100)
    )
    require_close(run_case(name, Kernels(), large), run_case(name, Kernels(), small), torch.float32)


@pytest.mark.parametrize("vocab", [64, 264, 4200])
def test_no_token_is_biased_twice_in_a_small_vocabulary(vocab):
    given = []
    kernels = Kernels(process_logits=lambda logits, changes: given.extend(changes.biased.tolist()))
    run_case("process_logits", kernels, Cases(device=torch.device("cpu"), vocab_size=vocab))
    assert len(set(given)) == len(given) == min(vocab, 300)
