"""With no flag the server is closed to other machines, and a slip never leaves it open."""

import subprocess
import sys

import pytest

from ayaserver.errors import StartupError
from ayaserver.settings import parse


def settings_of(*argv, **environ):
    return parse(argv, environ)[1]


def test_only_a_pod_listens_on_every_address():
    pod = {"KUBERNETES_SERVICE_HOST": "10.96.0.1"}
    assert settings_of().host == settings_of("serve", "/m").host == "127.0.0.1"
    assert settings_of(**pod).host == settings_of(AYASERVER_HOST="0.0.0.0").host == "0.0.0.0"
    assert settings_of("--host", "::1", **pod).host == "::1"


def test_vllms_key_is_honoured():
    assert settings_of(VLLM_API_KEY="sesame\n").api_key == "sesame"
    assert settings_of(VLLM_API_KEY="", AYASERVER_API_KEY="sesame").api_key == "sesame"
    assert settings_of(AYASERVER_API_KEY="tcp://sesame").api_key == "tcp://sesame"
    with pytest.raises(StartupError, match="VLLM_API_KEY is empty"):
        settings_of(VLLM_API_KEY="")


@pytest.mark.parametrize(
    "variable",
    [
        *("AYASERVER_API_TOKEN", "AYASERVER_TOKEN", "AYASERVER_KEY", "AYASERVER_API_KEYS"),
        *("AYASERVER_AUTH", "AYASERVER_PASSWORD", "AYASERVER_KEYS_FILE", "AYASERVER_TLS_CERT"),
        *("AYA_API_KEY", "AYA_SERVER_API_KEY", "VLLM_APIKEY", "VLLM_API_TOKEN", "vllm_api_key"),
    ],
)
def test_a_near_miss_stops_the_start(variable):
    with pytest.raises(StartupError, match=variable):
        settings_of(**{variable: "sesame"})


def test_other_programs_keys_and_kubernetes_links_do_not():
    settings = settings_of(
        OPENAI_API_KEY="sesame",
        HF_TOKEN="sesame",
        VLLM_API_KEY_SERVICE_HOST="10.0.0.1",
        AYASERVER_AUTH_SERVICE_HOST="10.0.0.1",
        AYASERVER_AUTH_SERVICE_PORT_HTTP="80",
        AYASERVER_AUTH_PORT="tcp://10.0.0.1:80",
        AYASERVER_AUTH_PORT_80_TCP_PROTO="tcp",
    )
    assert (settings.api_key, settings.notices) == (None, ())


@pytest.mark.parametrize(
    "words",
    [
        ["https://a.org,http://b.org:3000"],
        ["HTTPS://A.org:443/", "http://b.org:3000"],
        ['["https://a.org", "http://b.org:3000"]'],
    ],
)
def test_origins_are_kept_as_a_browser_sends_them(words):
    found = settings_of("--allowed-origins", *words).allowed_origins
    assert found == ("https://a.org", "http://b.org:3000")


def test_a_urls_password_reaches_neither_log(tmp_path):
    url = "https://me:open@sesame@hub.invalid/aya"
    done = subprocess.run(
        [sys.executable, "-m", "ayaserver", f"--dtype={url}", f"--termination_log={tmp_path}/end"],
        capture_output=True,
        text=True,
    )
    for log in (done.stderr, (tmp_path / "end").read_text()):
        assert "https://***@hub.invalid/aya" in log and "sesame" not in log
