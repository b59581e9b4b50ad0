import asyncio
from types import SimpleNamespace

import pytest

from ayaserver.backends.vllm import arguments, rules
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
    settings, checkpoint, _ = situation("--speculation 5")
    with pytest.raises(StartupError, match="On a CPU"):
        rules.refuse_unsupported(settings, checkpoint, gpus=())


@needs_vllm
@pytest.mark.parametrize(("field", "value"), [("min_p", 0.1), ("logit_bias", {7: 1.0})])
def test_a_field_that_the_lookup_refuses_is_the_errors_param(field, value):
    from ayaserver.backends.vllm.generation import Generator

    def generate(prompt, params, *_, **__):  # the lookup needs a card, but its check does not
        params._validate_spec_decode(speculative_config=object())

    generator = Generator(SimpleNamespace(generate=generate), situation("")[1])
    with pytest.raises(RequestError, match="speculative decoding") as refusal:
        asyncio.run(generator._whole("id", [1], Sampling(max_tokens=1, **{field: value})))
    assert refusal.value.param == field
