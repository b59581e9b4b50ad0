"""What the server's flags and the model's `generation_config.json` give a request."""

import json
import logging
from dataclasses import replace

import pytest

from ayaserver.api.prepare.served import served_model
from ayaserver.checkpoint.generation import read_generation_defaults
from ayaserver.contract import Capacity
from ayaserver.errors import RequestError, StartupError
from ayaserver.settings import parse
from ayaserver.text.tokenizer import Tokenizer
from tests.support.dialects import QUESTION, TIME, speaking, with_template
from tests.support.front import described
from tests.support.jobs import job_for

SAVED = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "min_p": 0.1, "repetition_penalty": 1.1}
NEUTRAL = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
OVERRIDE = "--override_generation_config"


@pytest.fixture
def serve(tmp_path, model):
    def start(*flags, saved=None, pretrained=None):
        if saved is not None:
            (tmp_path / "generation_config.json").write_text(json.dumps(saved))
        _, settings = parse(flags, {})
        generation = read_generation_defaults(settings, tmp_path)
        checkpoint = described(generation=generation)
        capacity = Capacity(max_model_len=4096, kv_block_tokens=64, kv_blocks=64)
        tokenizer = Tokenizer(pretrained) if pretrained else model.tokenizer
        return served_model(checkpoint, settings, tokenizer, capacity)

    return start


def sampled(served, **fields):
    body = fields if "prompt" in fields else {"messages": QUESTION} | fields
    return job_for(served, body).sequences[0][1]


def values(sampling):
    return {name: getattr(sampling, name) for name in SAVED}


def test_the_checkpoints_defaults_fill_in_what_a_request_leaves_out(serve, caplog):
    with caplog.at_level(logging.INFO, "ayaserver"):
        served = serve(saved=SAVED | {"do_sample": True, "bos_token_id": 1, "typical_p": None})
    assert SAVED.items() <= caplog.records[-1].fields.items()
    assert values(sampled(served)) == values(sampled(served, prompt="Hi", top_k=None)) == SAVED
    assert values(sampled(served, **NEUTRAL)) == NEUTRAL
    assert sampled(served, temperature=0).temperature == 0
    assert job_for(served, {"prompt": "Hi", "score_labels": ["a"]}).ignored == []


def test_the_flags_choose_and_replace_the_defaults(serve, tmp_path):
    assert values(sampled(serve())) == NEUTRAL
    assert values(sampled(serve("--generation_config", "vllm", saved=SAVED))) == NEUTRAL
    served = serve(OVERRIDE, '{"temperature": 0.3, "top_k": null}')
    assert values(sampled(served)) == SAVED | {"temperature": 0.3, "top_k": 0}
    (other := tmp_path / "other").mkdir()
    (other / "generation_config.json").write_text('{"top_k": 5.0, "max_new_tokens": 9}')
    chosen = sampled(serve("--generation_config", str(other)), max_tokens=99)
    assert (values(chosen), chosen.max_tokens) == (NEUTRAL | {"top_k": 5}, 9)


def test_the_models_length_is_a_default_and_the_operators_a_cap(serve):
    def lengths(served):
        asked = [{}, {"max_tokens": 5}, {"max_tokens": 99}, {"prompt": "Hi"}]
        return [sampled(served, **each).max_tokens for each in asked]

    assert lengths(serve(saved={"max_new_tokens": 30})) == [30, 5, 99, 16]
    capped = serve(OVERRIDE, '{"max_new_tokens": 9}')
    assert lengths(capped) == [9, 5, 9, 9]
    assert sampled(capped, max_tokens=10**6).max_tokens == 9
    with pytest.raises(RequestError, match="at most 9 tokens"):
        sampled(capped, min_tokens=10)


@pytest.mark.parametrize(
    ("flags", "saved", "says"),
    [
        ([OVERRIDE, '{"temprature": 1}'], None, "cannot set 'temprature'"),
        ([OVERRIDE, '{"top_p": 2}'], None, f"{OVERRIDE} has a bad value.*top_p"),
        ([], {"top_k": "many"}, r"generation_config\.json has a bad value.*top_k"),
        (["--generation_config", "nowhere"], None, "'nowhere' is no folder with"),
    ],
)
def test_bad_defaults_stop_the_start(serve, flags, saved, says):
    with pytest.raises(StartupError, match=says):
        serve(*flags, saved=saved)


def test_a_flag_mends_a_bad_value_in_the_file(serve):
    assert sampled(serve(OVERRIDE, '{"top_k": 3}', saved={"top_k": "many"})).top_k == 3


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({}, "False,"),
        ({"reasoning_effort": "low"}, "True,low"),
        ({"reasoning_effort": "none"}, "False,none"),
        ({"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": 1}}, "1,none"),
    ],
)
def test_a_requests_variables_win_over_the_servers(serve, fields, shown):
    pretrained = with_template("{{ messages }}|{{ enable_thinking }},{{ reasoning_effort }}")
    flag = "--default_chat_template_kwargs", '{"enable_thinking": false, "unread": 1}'
    job = job_for(serve(*flag, pretrained=pretrained), {"messages": QUESTION} | fields)
    assert pretrained.decode(job.sequences[0][0].token_ids).endswith(f"|{shown}")
    assert not [name for name in job.ignored if name.startswith("chat_template_kwargs")]


@pytest.mark.parametrize(
    ("dialect", "stay"), [("hermes", True), ("described", False), ("command_r", False)]
)
def test_tools_that_may_not_be_called_stay_as_in_vllm(serve, dialect, stay):
    def prompt(served, **fields):
        return job_for(served, {"messages": QUESTION} | fields).sequences[0][0].token_ids

    excluding = serve("--exclude-tools-when-tool-choice-none", pretrained=speaking(dialect))
    usual, barred = replace(excluding, hides_barred_tools=False), {"tool_choice": "none"}
    assert prompt(excluding, tools=[TIME], **barred) == prompt(usual) != prompt(usual, tools=[TIME])
    assert prompt(usual, tools=[TIME], **barred) == prompt(usual, tools=[TIME] * stay)
    assert prompt(excluding, tools=[TIME]) == prompt(usual, tools=[TIME])
