"""What the chart makes of its values."""

import json
import re
from typing import get_args

import pytest
import yaml

from ayaserver.settings.engine_args import VLLM_ONLY
from ayaserver.settings.fields import Quantization, SavedQuantization
from tests.deploy import chart
from tests.deploy.chart import CHART, CPU, MODES, PRESETS, container, predictor, render

LARGE = "aya-expanse-32b-mi210-int8"


def resources(*arguments, **values):
    return container(render(*arguments, **values))["resources"]


def annotations(objects):
    return chart.service(objects)["metadata"]["annotations"]


def downloader(objects):
    by_server = any(word.startswith("--model_id=") for word in container(objects)["args"])
    assert by_server != any(item["name"] == "STORAGE_URI" for item in container(objects)["env"])
    return "server" if by_server else "kserve"


@pytest.mark.parametrize("mode", chart.DEPLOYMENT_MODES)
@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_renders_alone_and_alike_under_both_helms(preset, mode):
    objects = chart.rendered_preset(preset, mode)
    assert render(preset, mode=mode, version=3) == objects
    assert annotations(objects)["serving.kserve.io/deploymentMode"] == mode
    assert container(objects)["name"] == "kserve-container"
    assert downloader(objects) == "server" or "w4a16" in preset  # which is on the user's claim
    assert container(objects)["resources"]["requests"]["ephemeral-storage"]


@pytest.mark.parametrize("version", [3, 4])
def test_lint(version):
    flags = ["--strict", *chart.preset_flags(CPU)]
    result = chart.run_helm(
        "lint", CHART, *flags, version=version, values=chart.every_option("Standard")
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("mode", MODES)
def test_kubernetes_settings_pass_through(mode):
    values = chart.every_option(mode)
    objects = render(**values)
    assert render(version=3, **values) == objects
    for key in ("serviceAccountName", "imagePullSecrets", "nodeSelector", "tolerations"):
        assert predictor(objects)[key] == objects["Pod"]["spec"][key] == values[key]
    assert predictor(objects)["affinity"] == values["affinity"]
    assert values["volumes"][0] in predictor(objects)["volumes"]
    for key in ("env", "envFrom", "volumeMounts"):
        assert values[key][0] in container(objects)[key]
    for key in ("annotations", "labels"):
        assert values[key].items() <= chart.service(objects)["metadata"][key].items()
    assert container(objects)["args"][-2:] == ["--max_num_seqs", "64"]
    assert container(objects)["image"] == "registry.example:5000/ml/ayaserver:1.10"
    for key in ("secretName", "storageSecretName"):
        assert annotations(objects)[f"serving.kserve.io/{key}"] == "s3"
    assert predictor(objects)["priorityClassName"] == "serving"
    for kind in ("PodMonitor", "PrometheusRule", "ConfigMap"):
        assert objects[kind]["metadata"]["labels"]["release"] == "prometheus"


@pytest.mark.parametrize("version", [3, 4])
def test_text_stays_text(version):
    odd = [
        "no",
        "1e3",
        "007",
        "null",
        "",
        'a: "b"\n- c # d\r\n',
        "{{ .Values }}",
        " é日本😀",
        "'\\",
    ]
    texts = dict(zip(odd, odd, strict=True)) | {32000000: "32000000", True: "true", 0.5: "0.5"}
    objects = render(
        version=version,
        release="on",
        model={"name": "1e3", "secretName": "123", "downloader": "kserve"},
        serviceAccountName="no",
        extraArgs=list(texts),
        env=[{"name": f"V{index}", "value": value} for index, value in enumerate(texts)],
        annotations={f"v{index}": value for index, value in enumerate(texts)},
        labels={"build": 32000000},
        nodeSelector={"amd.com/gpu.present": True},
        tolerations=[{"key": "gpu", "value": True}],
        monitoring=chart.MONITORED,
    )
    assert container(objects)["args"][-len(texts) :] == list(texts.values())
    for index, text in enumerate(texts.values()):
        assert chart.environment(container(objects))[f"V{index}"] == text
        assert annotations(objects)[f"v{index}"] == text
    assert annotations(objects)["serving.kserve.io/storageSecretName"] == "123"
    assert objects["InferenceService"]["metadata"]["name"] == "on"
    assert objects["InferenceService"]["metadata"]["labels"]["build"] == "32000000"
    assert objects["Pod"]["spec"]["containers"][0]["args"][1] == "1e3"
    assert predictor(objects)["serviceAccountName"] == "no"
    assert predictor(objects)["nodeSelector"] == {"amd.com/gpu.present": "true"}
    assert predictor(objects)["tolerations"] == [{"key": "gpu", "value": "true"}]


def test_a_preset_saved_on_windows(tmp_path):
    copy = tmp_path / "values.yaml"
    copy.write_text((CHART / f"models/{CPU}.yaml").read_text(), "utf-8-sig", newline="\r\n")
    assert render(None, "-f", copy) == chart.rendered_preset(CPU, "Standard")


def test_traces_go_to_the_collector_that_is_named():
    server = container(render(LARGE, "--set=server.otlpTracesEndpoint=http://otel:4318"))
    assert "--otlp_traces_endpoint=http://otel:4318" in server["args"]


def test_numbers_from_the_command_line():
    flags = "--set=model.sizeGiB=19.7,server.maxModelLen=2000000,resources.requests.cpu=0.5"
    server = container(render(LARGE, flags))
    assert "--max_model_len=2000000" in server["args"]
    assert server["resources"]["requests"]["ephemeral-storage"] == "25Gi"
    assert server["resources"]["requests"]["cpu"] == "0.5"


@pytest.mark.parametrize("version", [3, 4])
def test_a_quoted_size_and_an_emptied_section_change_nothing(version):
    objects = render(version=version, model={"sizeGiB": "15"}, resources=None)
    assert objects == chart.rendered_preset(chart.SMALL, "Standard")


def test_queries_find_the_pods_of_the_longest_name():
    name = "a" * 48
    objects = render(release=name, allowLongHost=True, **chart.every_option("Standard"))
    query = predictor(objects)["autoScaling"]["metrics"][0]["external"]["metric"]["query"]
    # Kubernetes keeps 58 characters of the ReplicaSet's name, and adds five.
    pod = f"{name}-predictor-5d8f7c6b9d-"[:58] + "x7k2p"
    assert re.fullmatch(re.search('pod=~"(.+?)"', query)[1], pod)


def test_storage_follows_the_size_and_the_source():
    def disk(**model):
        both = resources(LARGE, model=model)
        return both["requests"]["ephemeral-storage"], both["limits"]["ephemeral-storage"]

    assert disk() == ("66Gi", "71Gi")
    assert disk(storageUri="s3://models/aya-nf4", sizeGiB=20) == ("25Gi", "30Gi")
    assert disk(storageUri="pvc://models/aya") == ("5Gi", "10Gi")


def test_memory_holds_whatever_stays_on_the_host():
    def memory(**values):
        return int(resources(LARGE, **values)["requests"]["memory"].removesuffix("Gi"))

    assert memory(model={"sizeGiB": 15}) < memory() < 61
    assert memory(model={"downloader": "kserve"}) < memory()
    assert memory(server={"backend": "vllm", "quantization": "nf4"}) > memory()
    assert memory(server={"quantization": "fp8"}) == memory()
    assert memory(server={"quantization": "fp8"}, extraArgs=["--block-size=64"]) == memory()
    for name in (*VLLM_ONLY, "pipeline_parallel_size", "pp"):
        flag = f"--{name.replace('_', '-')}" if len(name) > 2 else f"-{name}"
        assert memory(extraArgs=[flag, "2"]) > memory(), flag
    assert memory(server={"deviceMap": {"model": "cpu"}}) > 61
    assert memory(gpu={"count": 0}) > 2 * 61


@pytest.mark.parametrize(
    ("given", "name", "expected"),
    [
        ({"requests": {"memory": "0.5Ti"}}, "memory", ("0.5Ti", "0.5Ti")),
        ({"limits": {"memory": "8000M"}}, "memory", ("8000M", "8000M")),
        ({"limits": {"memory": "64Gi"}}, "memory", ("21Gi", "64Gi")),
        ({"requests": {"cpu": "500m"}}, "cpu", ("500m", "8")),
        ({"requests": {"cpu": 12}}, "cpu", ("12", "12")),
    ],
)
def test_one_bound_moves_the_other_only_where_it_must(given, name, expected):
    both = resources(LARGE, resources=given)
    assert (both["requests"][name], both["limits"][name]) == expected


def test_only_gpu_pods_get_cards_and_their_groups():
    objects = render(gpu={"count": 2, "resource": "amd.com/cpx_nps4", "groups": [992]})
    assert container(objects)["resources"]["limits"]["amd.com/cpx_nps4"] == "2"
    assert predictor(objects)["securityContext"]["supplementalGroups"] == [992]
    objects = chart.rendered_preset(CPU, "Standard")
    assert "amd.com/gpu" not in container(objects)["resources"]["limits"]
    assert "supplementalGroups" not in predictor(objects)["securityContext"]


def test_standard_mode_rolls_out_without_a_spare_gpu_and_outlasts_open_requests():
    objects = render(timeouts={"shutdownSeconds": 90, "startupSeconds": 1001})
    spec, probe = predictor(objects), container(objects)["startupProbe"]
    assert spec["deploymentStrategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert "--grace_period=90" in container(objects)["args"]
    assert spec["terminationGracePeriodSeconds"] > 95
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 1001
    assert "--grace_period=0" in container(render(timeouts={"shutdownSeconds": 0}))["args"]


def test_standard_mode_needs_keda_only_to_autoscale():
    fixed = render(scaling={"minReplicas": 2})
    assert annotations(fixed)["serving.kserve.io/autoscalerClass"] == "none"
    assert predictor(fixed)["minReplicas"] == predictor(fixed)["maxReplicas"] == 2

    scaled = render(**chart.every_option("Standard"))
    assert annotations(scaled)["serving.kserve.io/autoscalerClass"] == "keda"
    assert "scaleMetric" not in predictor(scaled)
    waiting, both = (item["external"] for item in predictor(scaled)["autoScaling"]["metrics"])
    assert "running" not in waiting["metric"]["query"]
    assert (waiting["target"]["value"], both["target"]["value"]) == ("4", "32")


def test_knative_mode_scales_to_zero_and_leaves_out_what_its_webhook_refuses():
    objects = render(**chart.every_option("Knative"))
    assert predictor(objects)["minReplicas"] == 0
    assert annotations(objects)["serving.knative.dev/progress-deadline"] == "1800s"
    assert predictor(objects)["timeout"] <= 600
    refused = {"deploymentStrategy", "terminationGracePeriodSeconds", "autoScaling"}
    assert not refused & predictor(objects).keys()
    assert "lifecycle" not in container(objects)
    assert "name" not in container(objects)["ports"][0]
    rules = objects["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert "AyaserverDown" not in [rule["alert"] for rule in rules]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"model": {"secretName": "hub"}, "serviceAccountName": "reader"}, "server"),
        ({"serviceAccountName": "reader"}, "kserve"),
        ({"annotations": {"serving.kserve.io/secretName": "hub"}}, "kserve"),
        ({"model": {"storageUri": "s3://models/aya"}}, "kserve"),
        ({"model": {"downloader": "kserve"}}, "kserve"),
        ({"env": [{"name": "HF_HUB_OFFLINE", "value": 1}]}, "kserve"),
        ({"env": [{"name": "TRANSFORMERS_OFFLINE", "value": "True"}]}, "kserve"),
        ({"env": [{"name": "HF_HUB_OFFLINE", "value": "0"}]}, "server"),
        ({"extraArgs": ["--generation_config=/mnt/models"]}, "kserve"),
        (
            {
                "volumes": [{"name": "small", "emptyDir": {"sizeLimit": "1Gi"}}],
                "volumeMounts": [{"name": "small", "mountPath": "/tmp/"}],
            },
            "kserve",
        ),
    ],
)
def test_the_server_downloads_from_the_hub_unless_only_kserve_may_have_a_token(values, expected):
    assert downloader(render(**values)) == expected


def test_an_operators_own_token_stands_alone():
    token = {"name": "HF_TOKEN", "value": "own"}
    variables = container(render(model={"secretName": "hub"}, env=[token]))["env"]
    assert [item for item in variables if item["name"] == "HF_TOKEN"] == [token]


def test_the_number_of_replicas_changes_nothing_else_under_keda():
    four, one = (
        render(scaling={"maxReplicas": most, "prometheusUrl": "http://prometheus"})
        for most in (4, 1)
    )
    predictor(four)["maxReplicas"] = 1
    assert one == four
    assert annotations(one)["serving.kserve.io/autoscalerClass"] == "keda"


@pytest.mark.parametrize(
    ("given", "fields"),
    [
        ({}, ("concurrency", 32)),
        ({"metric": "concurrency"}, (None, 32)),
        ({"metric": "rps"}, (None, None)),
        ({"target": 4}, ("concurrency", None)),
    ],
)
def test_knatives_own_annotations_replace_the_fields_that_would_contradict_them(given, fields):
    theirs = {f"autoscaling.knative.dev/{key}": value for key, value in given.items()}
    spec = predictor(render(mode="Knative", annotations=theirs))
    assert (spec.get("scaleMetric"), spec.get("scaleTarget")) == fields


def test_a_canary_may_get_no_traffic():
    assert predictor(render(mode="Knative", canaryTrafficPercent=0))["canaryTrafficPercent"] == 0
    assert "canaryTrafficPercent" not in predictor(chart.rendered_preset(CPU, "Knative"))


def test_spreading_and_the_disruption_budget_count_the_servers_pods():
    ours, theirs = {"matchLabels": {"serving.kserve.io/inferenceservice": "aya"}}, {}
    spread = [chart.SPREAD, chart.SPREAD | {"labelSelector": theirs}]
    objects = render(topologySpreadConstraints=spread, podDisruptionBudget={"enabled": True})
    constraints = predictor(objects)["topologySpreadConstraints"]
    assert constraints == [chart.SPREAD | {"labelSelector": each} for each in (ours, theirs)]
    budget = objects["PodDisruptionBudget"]["spec"]
    assert (budget["selector"], budget["maxUnavailable"]) == (ours, 1)
    assert not ours["matchLabels"].items() & objects["Pod"]["metadata"]["labels"].items()
    assert "PodDisruptionBudget" not in chart.rendered_preset(CPU, "Standard")


@pytest.mark.parametrize("bound", [{"minAvailable": "50%"}, {"maxUnavailable": 0}])
def test_the_disruption_budget_has_one_bound(bound):
    budget = render(podDisruptionBudget={"enabled": True} | bound)["PodDisruptionBudget"]["spec"]
    assert {key: value for key, value in budget.items() if "vailable" in key} == bound


def test_the_kernel_cache_is_on_the_claim_and_writable():
    objects = render(kernelCache={"claimName": "kernels"})
    (volume,) = (v for v in predictor(objects)["volumes"] if "persistentVolumeClaim" in v)
    (mount,) = (m for m in container(objects)["volumeMounts"] if m["name"] == volume["name"])
    assert chart.environment(container(objects))["TRITON_CACHE_DIR"].startswith(mount["mountPath"])
    assert predictor(objects)["securityContext"]["fsGroup"]


def test_an_operators_mount_replaces_the_charts():
    volume = {"name": "big", "emptyDir": {"medium": "Memory", "sizeLimit": "32Gi"}}
    objects = render(volumes=[volume], volumeMounts=[{"name": "big", "mountPath": "/dev/shm/"}])
    assert [item["name"] for item in predictor(objects)["volumes"]] == ["big", "ayaserver-tmp"]
    assert [item["name"] for item in container(objects)["volumeMounts"]] == ["big", "ayaserver-tmp"]


def test_the_manual_and_the_schema_cover_every_value():
    manual = (chart.PROJECT / "docs/deploy.md").read_text()
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert schema.keys() - values.keys() == {"global"}
    ours = ("image", "model", "server", "gpu", "timeouts", "scaling", "kernelCache", "monitoring")
    for group in ours:
        assert schema[group]["properties"].keys() == values[group].keys()
    names = [f"{group}.{key}" for group in ours for key in values[group]]
    for name in [*names, *(values.keys() - set(ours)), *PRESETS]:
        assert re.search(rf"`{re.escape(name)}[.`]", manual), name


@pytest.mark.parametrize("name", [*get_args(Quantization), *get_args(SavedQuantization)][1:])
def test_the_chart_takes_every_format_that_the_flag_does(name):
    assert f"--quantization={name}" in container(render(server={"quantization": name}))["args"]
