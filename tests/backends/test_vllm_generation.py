import asyncio
import math
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from ayaserver.contract import Sampling
from ayaserver.errors import GenerationError
from tests.backends.test_vllm_settings import situation
from tests.support.vllm import needs_vllm


@needs_vllm
@pytest.mark.parametrize("asked", [{"logprobs": 0}, {"labels": ((7,),)}])
@pytest.mark.parametrize("second", [-1.0, math.nan])
def test_nan_before_any_output_is_computed_again_once_under_a_salt_of_its_own(asked, second):
    from ayaserver.backends.vllm.generation import Generator

    salts, logprobs = [], [math.nan, second]

    async def generate(prompt, *_, **__):
        salts.append(prompt.get("cache_salt"))
        position = {7: SimpleNamespace(logprob=logprobs.pop(0))}
        choice = SimpleNamespace(token_ids=[7], logprobs=[position], finish_reason="length")
        yield MagicMock(outputs=[choice], num_cached_tokens=1, metrics=None)

    async def run():
        generator = Generator(MagicMock(generate=generate), situation("")[1])
        outputs = generator.generate("id", [1, 2], Sampling(max_tokens=1, **asked))
        [output] = [each async for each in outputs]
        assert (output.label_logprobs or [output.logprobs[0].chosen]) == [second]

    fails = pytest.raises(GenerationError, match="not finite")
    with fails if math.isnan(second) else nullcontext():
        asyncio.run(run())
    assert [bool(salt) for salt in salts] == [False, True]
