import pickle
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ayaserver.errors import StartupError
from ayaserver.settings import Settings, other_servers, parse, parse_log_settings, refuse_vllm_args
from ayaserver.settings.fields import COMMANDS, FLAGS, flags_of


def settings_of(line="", **environ):
    return parse(shlex.split(line), environ)[1]


def refusal(line="", **environ):
    with pytest.raises(StartupError) as caught:
        settings_of(line, **environ)
    return str(caught.value)


def test_no_arguments_serve_kserves_defaults():
    command, settings = parse([], {})
    assert command == "serve"
    assert (settings.model_dir, settings.http_port) == ("/mnt/models", 8080)
    assert not settings.enable_grpc
    assert settings.notices == ()


@pytest.mark.parametrize(
    "argv",
    [
        ["--max_model_len", "4096"],
        ["serve", "--max-model-len=4096"],
        ["SERVE", "--Max-Model_Len", " 4096\r\n"],
        ["--max_model_len 4096"],
        ["", " --max_model_len = 4096 "],
        ["--max_model_len", "4K"],
        ["--max_model_len", "4.096e+03"],
    ],
)
def test_flags_as_people_type_them(argv):
    assert parse(argv, {}) == ("serve", Settings(max_model_len=4096))


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("--dtype BFloat16", "dtype", "bfloat16"),
        ("--quantization NF4", "quantization", "nf4"),
        ("--load_format auto", "load_format", "safetensors"),
        ("--device_map AUTO", "device_map", "auto"),
        ("""--device_map '{"": "cpu"}'""", "device_map", '{"": "cpu"}'),
        ("--model_name Aya-8B", "model_name", "Aya-8B"),
        ("--model_dir '/a folder/x=1'", "model_dir", "/a folder/x=1"),
        ("--model_dir=~/aya", "model_dir", str(Path.home() / "aya")),
        ("--api_key -1-a", "api_key", "-1-a"),
        ("--api_key=--help", "api_key", "--help"),
        ("--lora_modules=a=/x b=/y", "lora_modules", (("a", "/x"), ("b", "/y"))),
        ("--host [::1]", "host", "::1"),
        ("--max_model_len -1", "max_model_len", None),
        ("--kv_cache_tokens 1.1k", "kv_cache_tokens", 1100),
        ("--grace_period 45s", "grace_period", 45),
        ("--enforce_eager", "enforce_eager", True),
        ("--enforce_eager False", "enforce_eager", False),
        ("--no-enable-prefix-caching", "enable_prefix_caching", False),
        ("plan --gpu 2xMI210", "gpu", "2xmi210"),
        ("doctor --target GFX90A", "target", "gfx90a"),
    ],
)
def test_values(line, name, value):
    assert getattr(settings_of(line), name) == value


def test_variables_are_read_like_flags_and_lose_to_them():
    environ = {"AYASERVER_DTYPE": "\ufeffFloat16\r\n", "AYASERVER_HTTP_PORT": "9000"}
    settings = settings_of("--http_port 9001", AYASERVER_MAX_MODEL_LEN="", **environ)
    assert settings == Settings(dtype="float16", http_port=9001)
    assert settings.notices == ("AYASERVER_HTTP_PORT has no effect: --http_port overrides it.",)


def test_variables_that_kubernetes_injects_are_ignored():
    settings = settings_of(
        AYASERVER_PORT="tcp://10.0.0.1:80",
        AYASERVER_HTTP_PORT="tcp://10.0.0.2:80",
        AYASERVER_SERVICE_HOST="10.0.0.1",
        AYASERVER_SERVICE_PORT="80",
        AYASERVER_PREDICTOR_SERVICE_PORT_HTTP="80",
        AYASERVER_PORT_80_TCP_PORT="80",
        AYASERVER_PORT_80_TCP_ADDR="10.0.0.1",
    )
    assert (settings, settings.notices) == (Settings(), ())


def test_the_model_comes_from_the_strongest_source():
    assert settings_of("--model_id a/b --model_dir /mnt/models").model_id == "a/b"
    assert settings_of("--model_dir /x", AYASERVER_MODEL_ID="a/b") == Settings(model_dir="/x")


def test_a_pods_variables_do_not_stop_doctor():
    environ = {"AYASERVER_MODEL_REVISION": "main", "AYASERVER_DTYPE": "?", "LLM_CLASS": "x"}
    assert settings_of("doctor", **environ) == Settings()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--http_port 70000", "--http_port is '70000', but must be a whole number from 1 to 65535"),
        ("--max_num_seqs 0", "--max_num_seqs"),
        ("--max_num_seqs 1.5", "whole number"),
        ("--max_model_len inf", "positive"),
        ("--max_model_len -5", "positive"),
        ("plan --input_tokens auto", "is 'auto', but must be a positive whole number of tokens."),
        ("plan --shared_tokens -1", "--shared_tokens is '-1'"),
        ("--gpu_memory_utilization 90", "at most 1"),
        ("--gpu_memory_utilization nan", "at most 1"),
        ("--dtype int8", "auto, float16, bfloat16, float32"),
        ("--load_format pt", "safetensors, dummy"),
        ("--model_name a?b", "URL"),
        ("--model_dir", "--model_dir needs a value"),
        ("--model_dir= --dtype auto", "--model_dir needs a value"),
        ("--model_dir my models", "quotes"),
        ("--seed 1 --model_dir=my models", "Unexpected 'models' after --model_dir"),
        ("-tp x", "-tp is 'x'"),
        ("--enforce_eager maybe", "true or false"),
        ("--max_modle_len 5", "Did you mean --max_model_len?"),
        ("--backend vllm --quantisation nf4", "Did you mean --quantization?"),
        ("--backend torch --cpu-offload-gb 4", "--cpu-offload-gb"),
        ("doctor --verbose", "--verbose"),
        ("--gpu mi210", "a flag of plan, not of serve"),
        ("doctor --target mi210", "gfx90a"),
        ("plna", "Did you mean plan?"),
        ("serve /mnt/models more", "Unexpected 'more'"),
        ("doctor /mnt/models", "Unexpected '/mnt/models'"),
        ("/mnt/models", "ayaserver serve MODEL"),
        ("quantize --output_dir x", "--quantization"),
        ("quantize --output_dir x --quantization gptq", "int8"),
        ("quantize --quantization nf4", "--output_dir"),
        ("--model_revision main", "--model_id"),
        ("--ssl_certfile x", "--ssl_keyfile"),
        ("--enable_grpc true --api_key k", "bypass"),
    ],
)
def test_refusals_name_the_cause(line, words):
    assert words in refusal(line)


def test_variables_are_named_in_their_refusals():
    assert "AYASERVER_DTYPE is 'x'" in refusal(AYASERVER_DTYPE="x")
    assert "Did you mean AYASERVER_API_KEY?" in refusal(AYASERVER_APIKEY="secret")
    assert "AYASERVER_API_KEY is empty" in refusal(AYASERVER_API_KEY="\n")
    assert "AYASERVER_COLOUR has no effect" in settings_of(AYASERVER_COLOUR="red").notices[0]


def test_other_flags_are_kept_for_vllm():
    settings = settings_of("--seed -1 --dtype half --compilation-config.mode=3 --async-scheduling")
    assert settings.vllm_args == (
        "--seed",
        "-1",
        "--compilation-config.mode=3",
        "--async-scheduling",
    )
    with pytest.raises(StartupError, match=r"--seed\. See.*--backend vllm"):
        refuse_vllm_args(settings)


@pytest.mark.parametrize(
    "others",
    [
        ["-O3", "-dp", "2"],
        ["-p", "80", "--max", "-t"],
        ["--Ignore-Patterns", "a", "b", "--ignore-patterns=c"],
        ["--hf-overrides", '{"a": 1}', "--stop", "--", "-1e3"],
    ],
)
def test_other_flags_are_neither_abbreviations_nor_values_of_ours(others):
    settings = parse(["--enforce_eager", *others, "--dtype", "half"], {})[1]
    assert settings == Settings(enforce_eager=True, dtype="float16", vllm_args=tuple(others))


def test_another_flags_value_may_hold_spaces():
    settings = settings_of("""--enforce_eager '--hf-overrides={"a": 1}'""")
    assert settings.vllm_args == ("--hf-overrides", '{"a": 1}')


def test_secrets_are_never_shown():
    settings = settings_of(
        "--api_key sesame --hf-token sesame --token sesame", AYASERVER_API_KEY="sesame2"
    )
    assert pickle.loads(pickle.dumps(settings)).api_key == "sesame"
    shown = [
        repr(settings),
        refusal("--api_key 'open sesame'"),
        refusal("--api_key open sesame"),
        refusal("--apikey=sesame"),
        refusal("--backend torch --token sesame"),
        refusal("--otlp_traces_endpoint https://me:a/sesame@example.org"),
        refusal("batch --url https://example.org?key=sesame"),
        refusal(VLLM_API_KEY="open sesame"),
        refusal(VLLM_API_TOKEN="sesame"),
        *settings_of("--api_key sesame", VLLM_API_KEY="sesame2").notices,
        refusal(AYASERVER_APIKEY="sesame"),
    ]
    assert "sesame" not in " ".join(shown)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_commands_flags(command, capsys):
    with pytest.raises(SystemExit) as caught:
        parse([command, "--help"], {"AYASERVER_DTYPE": "broken"})
    assert caught.value.code == 0
    listed = re.findall(r"^  --(\w+)", capsys.readouterr().out, re.MULTILINE)
    assert set(listed) == set(flags_of(command))


def test_the_manual_names_every_flag():
    pages = {"configuration.md": FLAGS, "migrating.md": other_servers.FOREIGN_FLAGS}
    for page, names in pages.items():
        manual = (Path(__file__).parents[2] / "docs" / page).read_text().replace("-", "_")
        assert [name for name in names if f"`__{name}`" not in manual] == []


def test_a_bad_flag_is_reported_in_the_chosen_format_and_the_termination_log(tmp_path):
    flags = ["--dtype=x", "--log_format=json", f"--termination_log={tmp_path}/end"]
    done = subprocess.run([sys.executable, "-m", "ayaserver", *flags], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith(b'{"time"') and done.stderr.count(b"\n") == 1
    assert (tmp_path / "end").read_text().startswith("--dtype is 'x'")


VALUES = st.text(max_size=6) | st.sampled_from(["1", "-1", "nan", "infk", "1e999", "k", "true"])
NAMES = st.sampled_from(
    [
        *FLAGS,
        *sorted(other_servers.FOREIGN_FLAGS),
        "no_json",
        "no_uds",
        "model",
        "config",
        "override_generation_config.a",
        "x",
    ]
)


@given(st.lists(st.tuples(NAMES, VALUES), max_size=3), st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_input_parses_or_is_explained(flags, variables):
    argv = [word for name, value in flags for word in (f"--{name}", value)]
    environ = {f"AYASERVER_{name.upper()}": value for name, value in variables.items()}
    assert parse_log_settings(argv, environ).log_format in ("text", "json")
    try:
        assert parse(argv, environ)[0] == "serve"
    except StartupError as error:
        assert "--" in str(error) or "AYASERVER_" in str(error)
