"""Deployments of other servers must work with only the image changed."""

import json
import subprocess
import sys

import pytest

from ayaserver.errors import StartupError
from ayaserver.settings import Settings, other_servers, parse
from ayaserver.settings.fields import FLAGS


def settings_of(line="", **environ):
    return parse(line.split(), environ)[1]


def flags_from(code):
    script = f"{code}\nprint(*(name for each in parser._actions for name in each.option_strings))"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return done.stdout.splitlines()[-1].split()


def test_a_huggingfaceserver_command_line():
    settings = settings_of(
        "--model_name=isvc --model_dir=/mnt/models --backend=huggingface --dtype=half "
        "--task=text_generation --max_length=2048 --trust_remote_code --disable_log_requests "
        "--enable_grpc False --timeout-keep-alive 120 --workers 2 --disable_lower_case"
    )
    assert settings == Settings(
        model_name="isvc",
        backend="torch",
        dtype="float16",
        max_model_len=2048,
        trust_remote_code=True,
        log_requests=False,
        timeout_keep_alive=120,
    )
    assert [notice.split(":")[0] for notice in settings.notices] == [
        "--workers has no effect",
        "--disable_lower_case has no effect",
    ]


@pytest.mark.parametrize(
    "flag", ["--task=fill_mask", "--return_probabilities", "--predictor_host=x"]
)
def test_flags_that_would_change_the_answers_are_refused(flag):
    with pytest.raises(StartupError, match=flag.split("=")[0]):
        settings_of(flag)


def test_every_flag_of_kserve_is_accounted_for():
    names = {
        flag.lstrip("-").replace("-", "_")
        for flag in flags_from("from kserve.model_server import parser")
    }
    assert len(names) > 20
    assert names - set(FLAGS) - other_servers.FOREIGN_FLAGS == set()


@pytest.mark.vllm
def test_no_flag_of_vllm_is_taken_for_a_typo():
    flags = flags_from(
        "from vllm.engine.arg_utils import AsyncEngineArgs, FlexibleArgumentParser\n"
        "parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser(add_help=False))"
    )
    assert len(flags) > 100
    refused = []
    for flag in flags:
        try:
            settings_of(f"--backend vllm {flag}")
        except StartupError as error:
            refused += [flag] if "Unknown flag" in str(error) else []
    assert refused == []


def test_vllms_names_for_our_settings():
    settings = settings_of("--served-model-name a b --model_name isvc -tp 2 -q bitsandbytes")
    assert settings == Settings(
        model_name="a", model_aliases=("b",), tensor_parallel_size=2, quantization="nf4"
    )


@pytest.mark.parametrize(("given", "prefix"), [("", ""), ("llm/", "/llm"), ("/a/b", "/a/b")])
def test_kserves_route_prefix(given, prefix):
    assert settings_of(KSERVE_OPENAI_ROUTE_PREFIX=given).openai_route_prefix == prefix


def test_a_wikimedia_deployment():
    settings = settings_of(
        MODEL_NAME="aya-expanse-8B",
        MODEL_PATH="/mnt/models/aya",
        LLM_CLASS="llm.Aya",
        DTYPE="bfloat16",
        ATTN_IMPLEMENTATION="flash_attention_2",
        BITSANDBYTES_DTYPE="int4",
        DEVICE="cuda:0",
    )
    assert (settings.model_name, settings.model_dir) == ("aya-expanse-8B", "/mnt/models/aya")
    assert (settings.dtype, settings.quantization) == ("bfloat16", "nf4")
    assert json.loads(settings.device_map) == {"": "cuda:0"}
    log = "\n".join(settings.notices)
    assert "BITSANDBYTES_DTYPE=int4 means --quantization nf4" in log
    assert "ATTN_IMPLEMENTATION has no effect" in log


@pytest.mark.parametrize(
    ("environ", "quantization"),
    [
        ({"BITSANDBYTES_DTYPE": "INT8\n"}, "int8"),
        ({"LLM_CLASS": "llm.Aya"}, "nf4"),
        ({"LLM_CLASS": "llm.Aya", "BITSANDBYTES_DTYPE": "None"}, "none"),
        ({"LLM_CLASS": "llm.Aya", "BITSANDBYTES_DTYPE": ""}, "none"),
        ({"LLM_CLASS": "llm.Aya", "AYASERVER_QUANTIZATION": "none"}, "none"),
        ({"QUANTIZED": "True"}, "int8"),
    ],
)
def test_wikimedias_quantization_is_translated_aloud(environ, quantization):
    settings = settings_of(**environ)
    assert settings.quantization == quantization
    assert len(settings.notices) == 1


@pytest.mark.parametrize("name", ["LLM_CLASS", "QUANTIZED", "DTYPE"])
def test_wikimedias_variables_are_checked(name):
    with pytest.raises(StartupError, match=f"^{name} is 'nllb'"):
        settings_of(**{name: "nllb"})


@pytest.mark.parametrize(
    ("variable", "text", "value"),
    [
        ("MAX_MODEL_LEN", "16384", 16384),
        ("TENSOR_PARALLEL_SIZE", "2", 2),
        ("GPU_MEMORY_UTILIZATION", "0.85", 0.85),
        ("KV_CACHE_DTYPE", "FP8", "fp8"),
        ("MAX_NUM_SEQS", "32", 32),
        ("MAX_NUM_BATCHED_TOKENS", "8192", 8192),
        ("ENFORCE_EAGER", "True", True),
        ("MODEL_ID", "org/aya", "org/aya"),
        ("MODEL_DIR", "/models/aya", "/models/aya"),
    ],
)
def test_the_variables_of_vllm_services_are_applied_aloud(variable, text, value):
    name, settings = variable.lower(), settings_of(**{variable: text})
    assert settings == Settings(**{name: value})
    assert settings.notices == (f"{variable} means --{name} {text}.",)


def test_a_flag_beats_those_variables_and_they_allow_no_code():
    environ = {"MODEL_ID": "org/other", "MAX_MODEL_LEN": "9", "TRUST_REMOTE_CODE": "True"}
    settings = settings_of("--model_dir /mnt/models --max_model_len 99", **environ)
    assert settings == Settings(max_model_len=99)
    assert {notice.partition(" has no effect")[0] for notice in settings.notices} == set(environ)


def test_model_path_still_names_the_model_beside_model_id():
    settings = settings_of(MODEL_PATH="/models/aya", MODEL_ID="org/aya")
    assert settings == Settings(model_dir="/models/aya")
    assert "MODEL_ID has no effect: MODEL_PATH overrides it." in settings.notices
