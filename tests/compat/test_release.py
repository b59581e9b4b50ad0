"""What a release offered still works, and what users stored with it still opens."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ayaserver.contract import Sampling
from ayaserver.errors import StartupError
from ayaserver.settings import parse
from tests.compat.names import RELEASES, frozen, takes_the_same_calls
from tests.compat.offers import PROMPT, chart_values, metric_names
from tests.deploy import chart
from tests.support.api import Api
from tests.support.engine import generate, make_engine
from tests.support.server import running_server

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def api(release):
    """The release's checkpoint and device map, in a server that logs each module that it loads."""
    flags = "--dtype", "float32", "--device_map", release / "device-map.yaml"
    with running_server(release / "nf4", *flags, env={"PYTHONVERBOSE": "1"}) as server:
        api = Api(server)
        api.whole(prompt="Hello", max_tokens=2)
        yield api


def test_python_names():
    command = [sys.executable, "-m", "tests.compat.names"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stderr, pytrace=False)


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("(a, b=, *, c)", True),
        ("(a=, b=, d=, *, e=, c)", True),
        ("(a, b=, c=)", True),
        ("(b, a=, *, c)", False),
        ("(x, b=, *, c)", False),
        ("(a, b, *, c)", False),
        ("(a, *, b=, c)", False),
        ("(a, d=, b=, *, c)", False),
        ("(a, b=, *, c, d)", False),
        ("(a, b=)", False),
        ("(a, b=, *, c) async", False),
    ],
)
def test_only_harmless_changes_of_parameters_pass(new, fits):
    assert takes_the_same_calls("(a, b=, *, c)", new) == fits


def outcome(command, *flags, **environ):
    needs = ["--quantization=int8", "--output_dir=out"] if command == "quantize" else []
    try:
        settings = parse([command, *needs, *flags], environ)[1]
    except StartupError as error:
        return str(error)
    return f"Unknown flag {settings.vllm_args}" if settings.vllm_args else settings


def test_flags_and_their_variables(release):
    for command, flags in frozen(release, "offers")["flags"].items():
        for flag in flags:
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
    for variable in frozen(release, "offers")["variables"]:
        result = outcome("serve", **{variable: "1"})
        assert result != outcome("serve") or result.notices, f"{variable} is ignored"


def test_routes(release, api):
    def is_unknown(route):
        method, path = route.format(name="tiny", model_version=1).split()
        reply = api.http.request(method, path, json={} if method == "POST" else None)
        return reply.status_code in (404, 405)

    assert is_unknown("GET /v1/nothing")
    assert [route for route in frozen(release, "offers")["routes"] if is_unknown(route)] == []


def test_metrics_keep_their_names_types_and_labels(release, api):
    now = metric_names(api.http.get("/metrics").text)
    for name, facts in frozen(release, "offers")["metrics"].items():
        assert set(facts) <= set(now.get(name, ())), name


def test_neither_process_imports_the_compatibility_package(api):
    loaded = [line for line in api.server.log().splitlines() if "import 'ayaserver." in line]
    assert sum("'ayaserver.contract'" in line for line in loaded) >= 2, "both processes log"
    assert [line for line in loaded if "'ayaserver.compat" in line] == []


def test_chart_values(release):
    now = set(chart_values(json.loads((chart.CHART / "values.schema.json").read_text())))
    # A value that has lost its list of choices takes them all.
    lost = [v for v in frozen(release, "offers")["chart"] if not {v, v.partition("=")[0]} & now]
    assert lost == []


def test_a_values_file_gives_the_server_the_same_settings(release):
    container = chart.container(chart.render(None, "-f", release / "values.yaml"))
    secrets = {("keys", "api-key"): "sesame"}
    settings = parse(container["args"], chart.environment(container, secrets))[1]
    assert json.loads(settings.device_map) == {"": 0, "model.layers.39": 1}
    assert (settings.model_name, settings.api_key, settings.log_format) == ("aya", "sesame", "json")
    assert (settings.dtype, settings.quantization) == ("float16", "int8")
    assert (settings.max_model_len, settings.max_num_seqs) == (4096, 64)


def test_its_checkpoints_give_the_same_log_probabilities(release):
    for quantization, expected in frozen(release, "logprobs").items():
        engine = make_engine(release / quantization, device_map=str(release / "device-map.yaml"))
        [result] = generate(engine, (PROMPT, Sampling(max_tokens=1, prompt_logprobs=0)))
        scores = [entry.chosen for entry in result.prompt_logprobs]
        assert scores == pytest.approx(expected, abs=1e-4), quantization
