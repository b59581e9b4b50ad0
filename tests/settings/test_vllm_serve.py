"""`ayaserver serve MODEL` takes the command line of `vllm serve`."""

import shlex

import pytest

from ayaserver.errors import StartupError
from ayaserver.settings import Settings, parse, tuning_notice, vllm_only_flags


def settings_of(line, **environ):
    return parse(["serve", *shlex.split(line)], environ)[1]


def test_the_model_is_a_folder_or_a_name_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models/aya").mkdir(parents=True)
    for folder in ("models/aya", "/mnt/aya", "./not/there", "aya"):
        assert settings_of(folder) == Settings(model_dir=folder, model_name=folder, http_port=8000)
    on_hub = Settings(model_id="Qwen/Qwen3-14B", model_name="Qwen/Qwen3-14B", http_port=8000)
    assert settings_of("Qwen/Qwen3-14B") == settings_of("--model Qwen/Qwen3-14B") == on_hub
    assert parse(["plan", "models/aya"], {})[1] == Settings(model_dir="models/aya")


def test_all_that_kserves_template_can_pass():
    settings = settings_of(
        "/mnt/models --served-model-name q publishers/llm/models/q --port 8000 "
        "--disable-access-log-for-endpoints /health,/metrics,/ping --shutdown-timeout 40 "
        "--enable-ssl-refresh --ssl-certfile /tls.crt --ssl-keyfile /tls.key "
        """--enable-lora --lora-modules a=/a '{"name": "b", "path": "o/b", "revision": "v1"}' """
        "--max-loras 2 --max-lora-rank 16 --max-cpu-loras 4 --backend torch "
        "--otlp-traces-endpoint http://otel:4317 --collect-detailed-traces all",
        VLLM_LOGGING_LEVEL="DEBUG",
        VLLM_ALLOW_LONG_MAX_MODEL_LEN="1",
    )
    assert settings.model_names == ("q", "publishers/llm/models/q")
    assert settings.unlogged_paths == ("/health", "/metrics", "/ping")
    assert (settings.http_port, settings.grace_period, settings.log_level) == (8000, 40, "debug")
    assert settings.enable_ssl_refresh and settings.allow_long_max_model_len
    assert settings.lora_modules == (("a", "/a"), ("b", "o/b@v1"))
    assert settings.otlp_traces_endpoint == "http://otel:4317"
    assert [notice.split()[0] for notice in settings.notices] == ["--collect-detailed-traces"]
    assert not settings_of("/m --disable-uvicorn-access-log").log_requests


@pytest.mark.parametrize(
    "flags",
    [
        "--port 9000",
        "--port=9000",
        "--enforce-eager",
        "--no-enable-prefix-caching",
        "--chat-template templates/chat.jinja",
        "--enable-auto-tool-choice",
        "--download-dir /cache/hub",
        "--async-scheduling",
        "--block-size 16",
        "--tokenizer-mode auto",
        "-cc.cache_dir /cache/graphs",
        "--lora-modules a=o/a b=o/b --dtype half",
    ],
)
def test_the_model_may_follow_flags(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "aya").mkdir()
    (tmp_path / "aya/config.json").touch()
    for model in ("Qwen/Qwen3-14B", "/mnt/aya", "aya"):
        expected = settings_of(f"{model} {flags} --max-num-seqs 2")
        assert settings_of(f"{flags} {model} --max-num-seqs 2") == expected
        assert parse([*flags.split(), model, "--max-num-seqs=2"], {})[1] == expected


def test_a_flags_own_value_is_not_taken_for_the_model():
    for flags in ("--served-model-name a b/c", "--download-dir /a/b", "--ignore-patterns a/b c/d"):
        settings = settings_of(flags)
        assert (settings.model_dir, settings.model_id) == ("/mnt/models", None)
    with pytest.raises(StartupError, match="needs quotes"):
        settings_of("--model_dir /my models/aya")


def test_several_keys_are_taken_and_overridden_together(tmp_path):
    (config := tmp_path / "vllm.yaml").write_text("api-key: [sesame1, sesame2]")
    settings = settings_of(f"/m --config {config}", VLLM_API_KEY="sesame3")
    assert settings.api_keys == ("sesame1", "sesame2") and "sesame" not in repr(settings)
    assert settings_of(f"/m --config {config} --api-key sesame3").api_keys == ("sesame3",)


@pytest.mark.parametrize("line", ["serve --api-key sesame a/b", "batch a/b --api-key sesame two"])
def test_a_second_key_is_refused_where_it_could_be_a_model_or_would_go_unused(line):
    with pytest.raises(StartupError, match="--api_keys_file"):
        parse(line.split(), {})


def test_https_moves_port_8080_only_as_kserve_does():
    https = "--port 8080 --ssl-certfile a --ssl-keyfile b"
    assert (settings_of(https).http_port, settings_of(f"/m {https}").http_port) == (8443, 8080)


def test_flags_that_tune_vllm_are_kept_for_it_and_named_without_values():
    tuning = (
        "--block-size 64 --attention-backend=TRITON_ATTN --no-async-scheduling -O3 -cc.mode=0 "
        "--language-model-only --skip-mm-profiling --tokenizer-mode auto"
    )
    settings = settings_of(f"/m --backend torch {tuning}")
    assert settings.vllm_args == tuple(tuning.split())
    assert vllm_only_flags(settings) == []
    assert "--block-size, --attention-backend, --no-async-scheduling" in tuning_notice(settings)


def test_a_kv_connector_asks_for_vllm():
    settings = settings_of("""/m --kv-transfer-config '{"kv_role": "kv_both"}'""")
    assert vllm_only_flags(settings) == ["--kv-transfer-config"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tool-call-parser openai", "one of auto, hermes"),
        ("--reasoning-parser openai_gptoss", "one of off"),
        ("--return-tokens-as-token-ids", "Remove --return-tokens-as-token-ids"),
        ("--ssl-cert-reqs 2", "Remove --ssl-cert-reqs"),
        ("--response-role user", "can only be assistant"),
        ("--backend torch --tokenizer-mode mistral", "--tokenizer-mode"),
        ("--backend torch --kv-transfer-config {}", "--kv-transfer-config needs the vLLM backend"),
        ("--default-chat-template-kwargs {enable_thinking:false}", "quote it whole"),
        ("--override-generation-config.top_k", "needs a value"),
        ("--override-generation-config.a 1 --override-generation-config.a.b 2", "not an object"),
        ("--api-key one 't w o'", "printable ASCII without spaces"),
        ("--model_id a/b", "Remove one"),
        ("--served-model-name a b --lora-modules b=/b", "the model's"),
        ("--allowed-origins example.org", "https://"),
        ("--allowed-hosts example.org:80", "no scheme or port"),
        ("--config /no/such.yaml", "Cannot read --config"),
    ],
)
def test_what_cannot_be_honoured_stops_the_start(flags, words):
    with pytest.raises(StartupError) as caught:
        settings_of(f"/m {flags}")
    assert words in str(caught.value)


def test_a_feature_that_we_lack_may_be_turned_off():
    assert settings_of("/m --no-return-tokens-as-token-ids --ssl-cert-reqs 0") == settings_of("/m")


def test_dotted_flags_build_an_object():
    settings = settings_of(
        "/m --override-generation-config.top_p 0.5 --override_generation_config.top_k=-1 "
        "--default-chat-template-kwargs.User.name Ada --default-chat-template-kwargs.tags+ a,b"
    )
    assert settings.override_generation_config == {"top_p": 0.5, "top_k": -1}
    assert settings.default_chat_template_kwargs == {"User": {"name": "Ada"}, "tags": ["a", "b"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_gives_flags_that_the_command_line_overrides(tmp_path, encoding):
    (config := tmp_path / "vllm.yaml").write_text(
        "model: Qwen/Qwen3-14B\nport: 9000\nserved-model-name: [a, b]\nmax-model-len:\n"
        "enable-prefix-caching: false\nasync-scheduling: false\nblock-size: 64\n"
        "default-chat-template-kwargs:\n  enable_thinking: false\n",
        encoding,
        newline="\r\n",
    )
    assert settings_of(f"--port 9001 --config {config}") == Settings(
        model_id="Qwen/Qwen3-14B",
        model_name="a",
        model_aliases=("b",),
        http_port=9001,
        enable_prefix_caching=False,
        default_chat_template_kwargs={"enable_thinking": False},
        vllm_args=("--no-async-scheduling", "--block-size=64"),
    )
    settings = settings_of(f"/m --config={config}")
    assert (settings.model_dir, settings.model_id) == ("/m", None)


@pytest.mark.parametrize(
    "text", ['api-key: "sesame', "- sesame", "", "1: sesame", "api key: sesame", "=: sesame"]
)
def test_a_faulty_config_file_is_named_and_not_quoted(tmp_path, text):
    (config := tmp_path / "vllm.yaml").write_text(text)
    with pytest.raises(StartupError, match=r"--config .*vllm\.yaml") as caught:
        settings_of(f"--config {config}")
    assert "sesame" not in str(caught.value).replace(str(config), "")
