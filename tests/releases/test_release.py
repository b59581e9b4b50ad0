"""What a release offered still works, and what users stored with it still opens."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
import yaml

from ayaserver.contract import Sampling
from ayaserver.errors import StartupError
from ayaserver.planning.measured import read_measured
from ayaserver.settings import parse
from tests.deploy import chart
from tests.releases.offers import PROMPT, chart_values, metric_names, model_flags, run_ayaserver
from tests.support.api import Api
from tests.support.engine import generate, make_engine
from tests.support.server import running_server

RELEASES = sorted(Path(__file__).parent.glob("*.*.*/"))


def recorded(release, part):
    return yaml.safe_load((release / f"{part}.yaml").read_text())


def having(name):
    """Run a test for each release that stored such a file."""
    folders = [folder for folder in RELEASES if (folder / name).exists()]
    assert folders
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


def device_map(release):
    [path] = release.glob("device-map.*")
    return str(path)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def api(release):
    """A server with the release's checkpoint and device map, and its keys file if it had those."""
    flags = ["--dtype", "float32", "--device_map", device_map(release), "--api_key=sesame"]
    flags += [f"--api_keys_file={path}" for path in release.glob("keys.txt")]
    with running_server(release / "nf4", *flags) as server:
        api = Api(server)
        api.http.headers["Authorization"] = "Bearer sesame"
        api.whole(prompt="Hello", max_tokens=2)
        yield api


def outcome(command, *flags, **environ):
    needs = ["--quantization=int8", "--output_dir=out"] if command == "quantize" else []
    try:
        settings = parse([command, *needs, *flags], environ)[1]
    except StartupError as error:
        return str(error)
    return f"Unknown flag {settings.vllm_args}" if settings.vllm_args else settings


def test_flags_and_their_variables():
    """Of all releases together, since they share most."""
    offers = [recorded(release, "offers")["flags"] for release in RELEASES]
    for command, flag in {(c, flag) for each in offers for c in each for flag in each[c]}:
        name, _, choice = flag.partition("=")
        for result in (
            outcome(command, f"--{name}={choice or 1}"),
            outcome(command, **{f"AYASERVER_{name.upper()}": choice or "1"}),
        ):
            if isinstance(result, str):  # 1 is a bad value for many, which proves them known
                assert not choice and "Unknown" not in result and "a flag of" not in result
            else:
                assert "there is no flag" not in " ".join(result.notices)


def test_other_servers_variables(release):
    for variable in recorded(release, "offers")["variables"]:
        result = outcome("serve", **{variable: "1"})
        assert result != outcome("serve") or result.notices, f"{variable} is ignored"


def test_routes(release, api):
    def is_unknown(route):
        method, path = route.format(name="tiny", model_version=1).split()
        reply = api.http.request(method, path, json={} if method == "POST" else None)
        return reply.status_code in (404, 405)

    assert is_unknown("GET /v1/nothing")
    assert [route for route in recorded(release, "offers")["routes"] if is_unknown(route)] == []


def test_metrics_keep_their_names_types_and_labels(release, api):
    now = metric_names(api.http.get("/metrics").text)
    for name, facts in recorded(release, "offers")["metrics"].items():
        assert set(facts) <= set(now.get(name, ())), name


def test_its_keys_keep_their_names_and_priorities(release, api):
    if release.name == "0.1.0":
        pytest.skip("0.1.0 had no keys files")

    def ask(key, priority):
        body = {"model": "tiny", "prompt": ".", "max_tokens": 1, "priority": priority}
        return api.http.post(
            "/v1/completions", json=body, headers={"Authorization": f"Bearer {key}"}
        )

    assert ask("sk-other", 0).status_code == 401
    for key, most_urgent in {
        "sk-4f1c9a": -10,
        "sk-77:b2#e0": 0,
        "sk-old-key": 10,
        "sk-new-key": 10,
    }.items():
        assert "X-Ignored-Fields" not in ask(key, most_urgent).raise_for_status().headers
        assert ask(key, most_urgent - 1).headers["X-Ignored-Fields"] == "priority"
    metrics = api.http.get("/metrics").text
    assert all(f'key="{name}"' in metrics for name in ("chat", "search.eu@ml", "nightly"))


def test_chart_values(release):
    now = set(chart_values(json.loads((chart.CHART / "values.schema.json").read_text())))
    # A value that has lost its list of choices takes them all.
    lost = [v for v in recorded(release, "offers")["chart"] if not {v, v.partition("=")[0]} & now]
    assert lost == []


def test_a_values_file_gives_the_server_the_same_settings(release):
    container = chart.container(chart.render(None, "-f", release / "values.yaml"))
    secrets = {("keys", "api-key"): "sesame"}
    settings = parse(container["args"], chart.environment(container, secrets))[1]
    assert json.loads(settings.device_map) == {"": 0, "model.layers.39": 1}
    assert (settings.model_name, settings.api_key, settings.log_format) == ("aya", "sesame", "json")
    assert (settings.dtype, settings.quantization) == ("float16", "int8")
    assert (settings.max_model_len, settings.max_num_seqs) == (4096, 64)


def test_the_values_of_0_3_0_make_an_llm_inference_service():
    objects = chart.render(None, "-f", Path(__file__).parent / "0.3.0/values.yaml")
    spec, container = objects[chart.LLM]["spec"], chart.container(objects)
    assert (spec["model"]["uri"], spec["replicas"]) == ("s3://models/aya-expanse-32b", 2)
    assert "router" not in spec  # it has a key, but is not public
    settings = parse(container["args"], {})[1]
    assert settings.kv_cache_dtype == "int8"
    assert settings.override_generation_config == {"temperature": 0.3, "max_new_tokens": 512}
    [endpoint] = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"]["credentials"] == {"name": "scraper", "key": "token"}


@having("results.jsonl")
def test_its_batch_results_are_all_still_current(folder, tmp_path):
    """This holds each request's hash and the model's fingerprint to their stored values."""
    output = shutil.copy(folder / "results.jsonl", tmp_path / "out")
    files = "--input", folder / "requests.jsonl", "--output", output
    run_ayaserver("batch", *model_flags(folder), *files)
    assert output.read_bytes() == (folder / "results.jsonl").read_bytes()
    assert list(tmp_path.iterdir()) == [output]


@having("report.json")
def test_plan_reads_all_the_timings_of_its_report(folder):
    path = folder / "report.json"
    stored, read = json.loads(path.read_text()), read_measured(str(path))
    for part in ("setup", "speed"):
        kept = msgspec.to_builtins(getattr(read, part), str_keys=True)
        assert stored[part].items() <= kept.items()
    load = "--request_rate=1", "--input_tokens=100", "--output_tokens=20", "--measured", path
    plan = json.loads(run_ayaserver("plan", *model_flags(folder), *load, "--json"))
    assert plan["load"]["measured"] and plan["replicas"] == 1


def test_its_checkpoints_give_the_same_log_probabilities(release):
    for quantization, expected in recorded(release, "logprobs").items():
        engine = make_engine(release / quantization, device_map=device_map(release))
        [result] = generate(engine, (PROMPT, Sampling(max_tokens=1, prompt_logprobs=0)))
        scores = [entry.chosen for entry in result.prompt_logprobs]
        assert scores == pytest.approx(expected, abs=1e-4), quantization
