"""The chart against a real Kubernetes API server."""

import copy
import json
import lzma
import re
import subprocess

import pytest
import yaml

from tests.deploy import chart
from tests.deploy.chart import (
    CHART,
    DEPLOYMENT_MODES,
    KEYED,
    LLM,
    MODES,
    PRESETS,
    SMALL,
    rendered_preset,
)
from tests.deploy.control_plane import running_cluster

SERVICES = "/apis/serving.kserve.io/v1beta1/namespaces/models/inferenceservices"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create("Namespace", name="models", labels=restricted)
        for name in ("default", "reader"):
            cluster.create("ServiceAccount", name=name, namespace="models")
        priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1}
        cluster.accept(priority | {"metadata": {"name": "serving"}}, dry_run=False)
        yield cluster


def releases(mode):
    presets = [rendered_preset(preset, mode) for preset in PRESETS]
    return [*presets, chart.render(**chart.every_option(mode))]


def helm(cluster, command, release, *flags, **options):
    chart_flags = [CHART, *chart.preset_flags(SMALL)] if "values" in options else []
    place = ["--namespace=models", "--kubeconfig", cluster.kubeconfig]
    return chart.run_helm(command, release, *chart_flags, *place, *flags, **options)


@pytest.mark.parametrize("mode", MODES)
def test_every_pod_passes_the_restricted_security_level(cluster, mode):
    for objects in releases(mode):
        cluster.accept(chart.as_pod(objects))
        cluster.accept(objects["Pod"])


def test_the_security_level_is_enforced(cluster):
    pod = chart.as_pod(chart.render(securityContext={"allowPrivilegeEscalation": True}))
    assert "violates PodSecurity" in cluster.post(pod).text


def test_the_dashboard_and_the_disruption_budget_are_accepted(cluster):
    objects = chart.render(**chart.every_option("Standard"))
    cluster.accept(objects["ConfigMap"])
    cluster.accept(objects["PodDisruptionBudget"])


class TestWithKServesDefinition:
    @pytest.fixture(scope="class", autouse=True, params=["v0.17.0", "v0.20.0"])
    @staticmethod
    def definition(request, cluster):
        text = chart.outside_data(f"kserve/inferenceservices-{request.param}.yaml").read_text()
        with cluster.defining(yaml.load(text, yaml.CSafeLoader)):
            yield

    @pytest.mark.parametrize("mode", DEPLOYMENT_MODES)
    def test_every_preset_passes_a_strict_dry_run(self, cluster, mode):
        for objects in releases(mode):
            cluster.accept(objects["InferenceService"])

    def test_the_dry_run_is_strict(self, cluster):
        objects = copy.deepcopy(rendered_preset(SMALL, "Standard"))
        chart.container(objects)["startupProb"] = {}
        assert "unknown field" in cluster.post(objects["InferenceService"]).text


def check_a_key_comes_before_the_gateway(cluster, mode):
    def run(command, **values):
        return helm(cluster, command, mode.lower(), values={"mode": mode} | values)

    assert "It is cluster-local" in run("install").stdout
    assert "Upgrade with public=false first" in run("upgrade", server=KEYED).stderr
    notes = run("upgrade", server=KEYED, public=False).stdout
    assert "It is cluster-local" in notes and "STAYS OPEN" not in notes
    notes = run("upgrade", server=KEYED).stdout
    assert "It is published through your gateway, and clients need a key" in notes
    return notes


class TestReleases:
    """Helm's own commands. They need only some definition of the kind, so this one is open."""

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def definition(cluster):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1beta1", "served": True, "storage": True}
        crd = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "inferenceservices.serving.kserve.io"},
            "spec": {
                "group": "serving.kserve.io",
                "scope": "Namespaced",
                "names": {"kind": "InferenceService", "plural": "inferenceservices"},
                "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
            },
        }
        with cluster.defining(crd):
            yield

    @pytest.mark.parametrize(("version", "mode"), [(3, "Knative"), (4, "Standard")])
    def test_install_upgrade_and_roll_back(self, cluster, version, mode):
        name = f"helm{version}"

        def run(command, *flags, **options):
            return helm(cluster, command, name, *flags, version=version, **options)

        def image():
            return chart.container({"InferenceService": cluster.get(f"{SERVICES}/{name}")})["image"]

        result = run("install", values={"mode": mode, "image": {"tag": "old"}})
        assert result.returncode == 0, result.stderr
        assert image() == "ayaserver:old"

        # As in docs/deploy.md: the preset and the mode carry over.
        result = run("upgrade", CHART, "--reset-then-reuse-values", "--set=image.tag=new")
        assert result.returncode == 0, result.stderr
        assert image() == "ayaserver:new"

        (other,) = set(DEPLOYMENT_MODES) - {mode}
        refusal = run("upgrade", values={"mode": other}).stderr
        assert f"cannot change a service from {mode} to {other}" in refusal

        assert run("rollback").returncode == 0
        assert image() == "ayaserver:old"

    @pytest.mark.parametrize("mode", DEPLOYMENT_MODES)
    def test_a_key_reaches_the_pods_before_the_gateway_does(self, cluster, mode):
        check_a_key_comes_before_the_gateway(cluster, mode)

    def test_leaving_the_gateway_tells_what_to_clean_up(self, cluster):
        assert "WITHOUT A KEY" in helm(cluster, "install", "open", values={"public": True}).stdout
        notes = helm(cluster, "upgrade", "open", values={"mode": "Standard"}).stdout
        assert "kubectl delete -n models --ignore-not-found ingress open" in notes

    def test_leaving_keda_tells_what_to_clean_up(self, cluster):
        keda = {"scaling": {"prometheusUrl": "http://prometheus"}}
        assert "scaledobject" not in helm(cluster, "install", "scaled", values=keda).stdout
        notes = helm(cluster, "upgrade", "scaled", values={"mode": "Standard"}).stdout
        assert "kubectl delete -n models scaledobject scaled-predictor" in notes

    def test_an_upgrade_checks_a_long_name_as_an_install_does(self, cluster):
        name = "a" * 48
        assert helm(cluster, "install", name, values={"allowLongHost": True}).returncode == 0
        refusal = helm(cluster, "upgrade", name, values={"mode": "Standard"}).stderr
        assert "allowLongHost=true" in refusal
        assert helm(cluster, "upgrade", name, values={"allowLongHost": True}).returncode == 0

    def test_the_notes_give_commands_that_a_shell_runs(self, cluster):
        values = {"server": {"apiKeySecret": {"name": "keys"}}}
        notes = helm(cluster, "install", "notes", values=values).stdout.partition("NOTES:")[2]
        assert "kubectl logs -n models -l serving.kserve.io/inferenceservice=notes" in notes
        assert "weights are gated" in notes

        commands = re.search(r"SERVICE_HOST=.*?\n\n", notes, re.DOTALL)[0]
        shell = """
            INGRESS=gateway API_KEY=secret
            kubectl() { echo http://notes-models.example.com; }
            curl() { printf '%s\\n' "$@"; }
        """
        words = subprocess.check_output(["bash", "-c", shell + commands], text=True).splitlines()
        assert words[0] == "http://gateway/openai/v1/completions"
        assert {"Host: notes-models.example.com", "Authorization: Bearer secret"} <= set(words)
        assert json.loads(words[-1])["model"] == "aya-expanse-8b"


class TestWithTheLLMInferenceServiceDefinition:
    """Last, since this large definition stays, and would slow Helm's commands above."""

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def definition(cluster):
        path = chart.outside_data("kserve-llm/llminferenceservices-v0.20.0.yaml.xz")
        cluster.define(yaml.load(lzma.decompress(path.read_bytes()), yaml.CSafeLoader))

    def test_every_preset_passes_a_strict_dry_run(self, cluster):
        for objects in releases(LLM):
            cluster.accept(objects[LLM])

    def test_the_dry_run_is_strict(self, cluster):
        objects = copy.deepcopy(rendered_preset(SMALL, LLM))
        chart.container(objects)["startupProb"] = {}
        assert "unknown field" in cluster.post(objects[LLM]).text

    def test_a_key_reaches_the_pods_before_the_router_does(self, cluster):
        notes = check_a_key_comes_before_the_gateway(cluster, LLM)
        assert "get -n models llminferenceservice llminferenceservice -o" in notes
