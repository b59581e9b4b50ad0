import asyncio
from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from ayaserver.backends.choose import refuse_unsupported
from ayaserver.backends.vllm import arguments
from ayaserver.contract import Sampling
from ayaserver.errors import RequestError, StartupError
from tests.backends.test_vllm_settings import command_line, situation
from tests.support.vllm import needs_vllm


@needs_vllm
def test_only_a_number_turns_on_vllms_lookup():
    assert arguments.parse(command_line("--speculation auto")).speculative_config is None
    config = arguments.parse(command_line("--speculation 5")).speculative_config
    assert (config["method"], config["num_speculative_tokens"]) == ("ngram", 4)


def test_two_kinds_of_speculation_are_refused():
    with pytest.raises(StartupError, match="either"):
        command_line("--speculation 5 --speculative_config.method=eagle")


def test_on_a_cpu_it_is_refused_before_vllm_fails():
    settings, checkpoint, hardware = situation("--speculation 5")
    with pytest.raises(StartupError, match="On a CPU"):
        refuse_unsupported(settings, checkpoint, replace(hardware, gpus=()))


@needs_vllm
@pytest.mark.parametrize(
    ("asked", "field"),
    [
        ({"min_p": 0.1}, "min_p"),
        ({"logit_bias": {7: 1.0}}, "logit_bias"),
        ({"logit_bias": {7: 1.0}, "min_p": 0.1, "temperature": 0}, "logit_bias"),
        ({"labels": ((7,), (8,))}, "score_labels"),
        ({"max_tokens": 0, "prompt_logprobs": 0}, "prompt"),  # which fills the context
    ],
)
def test_the_lookups_refusal_names_a_field_that_the_client_sent(asked, field):
    from ayaserver.backends.vllm.generation import Generator

    if not hasattr(pytest.importorskip("vllm").SamplingParams, "_validate_spec_decode"):
        pytest.skip("this vLLM's lookup takes these fields")

    def generate(prompt, params, *_, **__):  # the lookup needs a card, but its check does not
        params._validate_spec_decode(speculative_config=object())

    engine = MagicMock(generate=generate, **{"model_config.max_model_len": 2})
    outputs = Generator(engine, situation("")[1]).generate(
        "id", [1, 2], Sampling(**{"max_tokens": 1} | asked)
    )
    with pytest.raises(RequestError, match="speculative decoding") as refusal:
        asyncio.run(anext(outputs))
    assert refusal.value.param == field
