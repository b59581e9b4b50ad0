"""What is particular to `mode: LLMInferenceService`."""

import re

import pytest

from ayaserver import settings
from tests.deploy import chart
from tests.deploy.chart import LLM, PRESETS, SMALL, container, environment, render


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_renders_alike_under_both_helms(preset):
    objects = chart.rendered_preset(preset, LLM)
    assert render(preset, mode=LLM, version=3) == objects
    assert objects.keys() == {LLM, "Pod"}
    assert container(objects)["name"] == "main"


@pytest.mark.parametrize("tls", [False, True])
def test_the_server_has_the_names_port_and_tls_that_the_router_expects(tls):
    server = container(chart.rendered_preset(SMALL, LLM))
    _, parsed = settings.parse(server["args"], environment(server, kserve_tls=tls))
    assert [*parsed.model_names] == ["aya-expanse-8b", "publishers/models/models/aya-expanse-8b"]
    assert parsed.http_port == server["readinessProbe"]["httpGet"]["port"] == 8000
    assert parsed.ssl_certfile == ("/var/run/kserve/tls/tls.crt" if tls else None)
    assert parsed.enable_ssl_refresh == tls


@pytest.mark.parametrize(
    ("values", "by_kserve"),
    [
        ({}, False),
        ({"model": {"downloader": "kserve"}}, True),
        ({"model": {"storageUri": "pvc://models/aya"}}, True),
        (
            {"model": {"storageUri": "pvc://models/aya"}, "kernelCache": {"claimName": "models"}},
            False,
        ),
    ],
)
def test_the_model_arrives_in_exactly_one_way(values, by_kserve):
    objects = render(mode=LLM, **values)
    server = container(objects)
    downloaded = any(word.startswith("--model_id=") for word in server["args"])
    mounted = any(mount["mountPath"] == "/mnt/models" for mount in server["volumeMounts"])
    assert objects[LLM]["spec"]["storageInitializer"] == {"enabled": by_kserve}
    assert by_kserve + downloaded + mounted == 1
    assert "STORAGE_URI" not in environment(server)


def test_the_pods_get_the_operators_labels_and_restart_for_a_new_template():
    spec = render(mode=LLM, labels={"team": "ml"}, server={"chatTemplate": "{{ a }}"})[LLM]["spec"]
    assert spec["labels"] == {"team": "ml"}
    assert spec["annotations"].keys() == {"checksum/chat-template"}


def test_the_other_objects_find_kserves_pods_and_service():
    objects = render(**chart.every_option(LLM))
    assert objects[LLM]["spec"]["replicas"] == 2
    pods = {"app.kubernetes.io/name": "aya", "app.kubernetes.io/part-of": "llminferenceservice"}
    pods["kserve.io/component"] = "workload"
    for kind in ("PodMonitor", "PodDisruptionBudget"):
        assert objects[kind]["spec"]["selector"] == {"matchLabels": pods}
    (endpoint,) = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["port"] == container(objects)["ports"][0]["name"]
    query = objects["PrometheusRule"]["spec"]["groups"][0]["rules"][0]["expr"]
    assert re.fullmatch(re.search('pod=~"(.+?)"', query)[1], "aya-kserve-5d8f7c6b9d-x7k2p")
    url = objects["Pod"]["spec"]["containers"][0]["args"][0]
    assert url == "http://aya-kserve-workload-svc.models.svc:8000"
