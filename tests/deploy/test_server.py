"""What the chart renders, given to the real server."""

import dataclasses
import json
import re
import subprocess
import sys

import httpx
import huggingface_hub
import pytest

from ayaserver import settings
from ayaserver.checkpoint.shipped import SHAPES
from ayaserver.commands import plan
from ayaserver.formats.gptq import USUAL_OPTIONS
from tests.deploy import chart
from tests.deploy.chart import CPU, MODES, PRESETS, container, environment, render
from tests.deploy.control_plane import daemon, eventually
from tests.support.planning import write_config
from tests.support.server import free_port, running_server

SECRETS = {("keys", "api-key"): "open-sesame", ("hub", "HF_TOKEN"): "token"}
SECRETS["teams", "all"] = (
    "# NAME:KEY\r\nchat:open-sesame -1  # the chat: team\r\nbatch:another-key\r\n"
)


def parse(objects, *before):
    server = container(objects)
    _, parsed = settings.parse([*before, *server["args"]], environment(server, SECRETS))
    assert not parsed.vllm_args
    assert not parsed.notices
    return parsed


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("preset", PRESETS)
def test_the_server_reads_a_preset(preset, mode):
    objects = chart.rendered_preset(preset, mode)
    parsed = parse(objects)
    assert preset.startswith(parsed.model_name)
    assert "w4a16" in preset or parsed.model_id.startswith(("CohereLabs/", "HuggingFaceTB/"))
    assert parsed.http_port == container(objects)["ports"][0]["containerPort"]
    assert parsed.override_generation_config == ({} if preset == CPU else {"temperature": 0.3})


def test_values_become_settings():
    parsed = parse(render(**chart.every_option("Standard")))
    assert parsed.api_key == "open-sesame"
    assert (parsed.max_model_len, parsed.max_num_seqs, parsed.log_format) == (4096, 64, "json")


def test_sampling_defaults_from_the_command_line_are_numbers():
    changes = ("temperature=null", "top_p=0.75", "top_k=20")
    objects = render(chart.SMALL, *(f"--set=server.overrideGenerationConfig.{c}" for c in changes))
    assert parse(objects).override_generation_config == {"top_p": 0.75, "top_k": 20}


@pytest.mark.parametrize("backend", ["torch", "vllm"])
@pytest.mark.parametrize("dtype", ["fp8", "int8"])
def test_either_backend_takes_a_cache_of_8_bits(backend, dtype):
    assert parse(render(server={"backend": backend, "kvCacheDtype": dtype})).kv_cache_dtype == dtype


def test_the_server_downloads_with_the_token():
    model = {"storageUri": "hf://owner/aya:v1.0", "secretName": "hub"}
    objects = render(model=model)
    parsed, variables = parse(objects), environment(container(objects), SECRETS)
    assert (parsed.model_id, parsed.model_revision) == ("owner/aya", "v1.0")
    assert variables["HF_TOKEN"] == "token"
    assert "STORAGE_URI" not in variables
    assert parse(render(model={"downloader": "server"})).model_revision is None


def test_a_stray_variable_cannot_name_another_model():
    objects = render(model={"downloader": "kserve"}, env=[{"name": "MODEL_ID", "value": "a/b"}])
    _, parsed = settings.parse(container(objects)["args"], environment(container(objects)))
    assert (parsed.model_id, parsed.model_dir) == (None, "/mnt/models")


def test_every_choice_in_the_schema_is_one_of_the_servers():
    schema = json.loads((chart.CHART / "values.schema.json").read_text())
    for value, rule in schema["properties"]["server"]["properties"].items():
        name = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), value)
        for choice in rule.get("enum", []):
            assert getattr(settings.parse([f"--{name}={choice}"], {})[1], name) == choice


@pytest.mark.parametrize("preset", [preset for preset in PRESETS if preset != CPU])
def test_a_preset_fits_the_cards_in_its_name(preset, capsys, tmp_path):
    objects = chart.rendered_preset(preset, "Standard")
    model, cards = re.match(r"(.+\db)-((?:\dx)?mi\d+x?(?:-[cd]px)?)", preset).groups()
    folder = SHAPES / model
    if on_a_claim := "w4a16" in preset:
        folder = write_config(tmp_path, folder, quantization_config=USUAL_OPTIONS)
    parsed = parse(objects, "plan", "--json", f"--gpu={cards}")
    parsed = dataclasses.replace(parsed, model_id=None, model_dir=str(folder))

    def planned(**changes):
        plan.run(dataclasses.replace(parsed, **changes))
        return json.loads(capsys.readouterr().out)

    result, requests = planned(), container(objects)["resources"]["requests"]
    assert result["fits"]
    assert result["kv_cache_tokens"] >= 2 * result["max_model_len"]
    assert len(result["devices"]) == int(requests["amd.com/gpu"])
    download = 0 if on_a_claim else planned(quantization="none")["weights_bytes"] / 2**30
    assert download + 4 < int(requests["ephemeral-storage"].removesuffix("Gi")) < download + 7


@pytest.fixture(scope="module")
def release():
    scaling = {"maxReplicas": 2, "prometheusUrl": "http://prometheus"}
    key = {"apiKeySecret": {"name": "keys"}}
    model = {"downloader": "kserve"}
    return render(CPU, model=model, server=key, scaling=scaling, monitoring=chart.MONITORED)


@pytest.fixture(scope="module")
def server(release, tmp_path_factory):
    variables = environment(container(release), SECRETS)
    variables["HOME"] = str(tmp_path_factory.mktemp("home"))
    try:  # the storage initializer's job
        folder = huggingface_hub.snapshot_download(
            variables["STORAGE_URI"].removeprefix("hf://"),
            allow_patterns=["*.json", "*.safetensors"],
        )
    except (OSError, httpx.HTTPError) as error:
        pytest.skip(f"cannot download the CPU preset's model: {error}")
    flags = [*container(release)["args"], f"--model_dir={folder}"]
    with running_server(None, *flags, env=variables) as server:
        yield server


def helm_test(release, url, **changes):
    (test,) = release["Pod"]["spec"]["containers"]
    service, model, seconds = test["args"]
    host = "kserve-workload-svc.models.svc:8000" if chart.LLM in release else "predictor.models.svc"
    assert service == f"http://aya-{host}"
    given = {"model": model, "seconds": seconds, "env": environment(test, SECRETS)} | changes
    command = [sys.executable, *test["command"][1:], url, given["model"], given["seconds"]]
    return subprocess.run(command, env=given["env"], capture_output=True, text=True)


@pytest.mark.parametrize("probe", ["startupProbe", "readinessProbe", "livenessProbe"])
def test_the_cpu_preset_answers_its_probes_without_the_key(release, server, probe):
    assert server.status(container(release)[probe]["httpGet"]["path"]) == 200


def test_helm_test_gets_real_text(release, server):
    result = helm_test(release, server.url)
    assert result.returncode == 0, result.stderr
    assert "Paris" in result.stdout


@pytest.mark.parametrize("mode", MODES)
def test_named_keys_reach_the_server_and_helm_test(server, mode):
    objects = render(CPU, mode=mode, server={"apiKeysSecret": {"name": "teams", "key": "all"}})
    folder, _, name = parse(objects).api_keys_file.rpartition("/")
    [mount] = [each for each in container(objects)["volumeMounts"] if each["mountPath"] == folder]
    assert mount["readOnly"] and "subPath" not in mount
    secret = {"secretName": "teams", "items": [{"key": "all", "path": name}]}
    assert {"name": mount["name"], "secret": secret} in chart.predictor(objects)["volumes"]
    assert helm_test(objects, server.url).returncode == 0


def test_helm_test_fails_with_the_reason(release, server):
    for url, changes, reason in [
        (server.url, {"env": {}}, "answered 401"),
        (server.url, {"model": "another"}, "answered 404"),
        (f"http://127.0.0.1:{free_port()}", {"seconds": "1"}, "Gave up after 1 s"),
    ]:
        result = helm_test(release, url, **changes)
        assert result.returncode == 1
        assert reason in result.stderr


@pytest.fixture(scope="module")
def prometheus(release, server, tmp_path_factory):
    """A real Prometheus with the chart's rules, scraping the server as the PodMonitor would."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    (endpoint,) = release["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["port"] == container(release)["ports"][0]["name"]
    pod = {
        "targets": [server.url.removeprefix("http://")],
        "labels": {"namespace": "models", "pod": "aya-predictor-5d8f-x7k2p"},
    }
    config = {
        "global": {"scrape_interval": "1s"},
        "rule_files": ["rules.json"],
        "scrape_configs": [
            {"job_name": "aya", "metrics_path": endpoint["path"], "static_configs": [pod]}
        ],
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "rules.json").write_text(json.dumps(release["PrometheusRule"]["spec"]))
    flags = [f"--config.file={folder}/config.json", f"--storage.tsdb.path={folder}/data"]
    with (
        daemon("prometheus", folder, *flags, f"--web.listen-address={address}"),
        httpx.Client(base_url=f"http://{address}/api/v1", timeout=60, trust_env=False) as client,
    ):

        def ask(path, **parameters):
            response = client.get(path, params=parameters)
            assert response.is_success, response.text
            return response.json()["data"]

        yield ask


def test_every_query_finds_series_of_the_real_server(release, server, prometheus):
    (dashboard,) = map(json.loads, release["ConfigMap"]["data"].values())
    scaling = chart.predictor(release)["autoScaling"]["metrics"]
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [metric["external"]["metric"]["query"] for metric in scaling]
    alerts = release["PrometheusRule"]["spec"]["groups"][0]["rules"]
    # Without its condition, an alert's query must find series too.
    queries += [re.sub(r"^absent| > \d+$", "", alert["expr"]) for alert in alerts]

    def found(query):
        return prometheus("/query", query=query.replace("$__rate_interval", "5m"))["result"]

    def check():
        assert [query for query in queries if not found(query)] == [on_gpus]

    (on_gpus,) = (query for query in queries if "ayaserver_gpu_memory_bytes" in query)
    eventually(check, seconds=90)
    assert "ayaserver_gpu_memory_bytes" in prometheus("/metadata")
    assert len(prometheus("/rules")["groups"][0]["rules"]) == len(alerts)
    assert not found(alerts[0]["expr"]), "AyaserverDown would fire on a healthy server"
