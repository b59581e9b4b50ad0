"""Run Helm on the chart, and read what it renders."""

import functools
import json
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

PROJECT = Path(__file__).resolve().parents[2]
CHART = PROJECT / "charts/ayaserver"
PRESETS = sorted(path.stem for path in (CHART / "models").glob("*.yaml"))
CPU = "smollm2-135m-cpu"
SMALL = "aya-expanse-8b-mi210"
LLM = "LLMInferenceService"
DEPLOYMENT_MODES = ["Standard", "Knative"]  # those of an InferenceService
MODES = [*DEPLOYMENT_MODES, LLM]
KEYED = {"apiKeySecret": {"name": "keys"}}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
MONITORED = {name: {"enabled": True} for name in ("podMonitor", "alerts", "dashboard")}


def program(name, folder="cluster-tools"):
    path = PROJECT / ".venv" / folder / "bin" / name
    if not path.exists():
        pytest.skip(f"{name} is not installed: `make test` fetches it")
    return path


def outside_data(name):
    path = PROJECT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}, which is not part of this project")
    return path


def run_helm(*arguments, version=4, values=None):
    helm = program("helm", "helm3" if version == 3 else "cluster-tools")
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            [helm, *map(str, arguments), *(["-f", "-"] if values is not None else [])],
            input=json.dumps(values, ensure_ascii=False),
            capture_output=True,
            text=True,
            env={"HOME": home},  # so that no cluster or cache of the developer's is ever used
        )


def preset_flags(preset):
    return ["-f", CHART / f"models/{preset}.yaml"] if preset else []


def template(preset=SMALL, *flags, release="aya", version=4, **values):
    arguments = ["template", release, CHART, "--namespace=models", *preset_flags(preset), *flags]
    return run_helm(*arguments, version=version, values=values)


def render(*arguments, **values):
    """The release's objects, by kind."""
    result = template(*arguments, **values)
    assert (result.returncode, result.stderr) == (0, "")
    return {item["kind"]: item for item in yaml.load_all(result.stdout, yaml.CSafeLoader) if item}


@functools.cache
def rendered_preset(preset, mode):
    return render(preset, mode=mode)


def service(objects):
    (only,) = (objects[kind] for kind in ("InferenceService", LLM) if kind in objects)
    return only


def predictor(objects):
    return service(objects)["spec"]["template" if LLM in objects else "predictor"]


def container(objects):
    (only,) = predictor(objects)["containers"]
    return only


def environment(container, secrets=None, kserve_tls=False):
    """The container's variables as the kubelet would set them. `secrets` maps (name, key)."""

    def value(variable):
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            return secrets[reference["name"], reference["key"]]
        # KServe runs an LLMInferenceService as a template.
        condition = r"{{ if \.GlobalConfig\.EnableTLS }}(.*){{ end }}"
        return re.sub(condition, r"\1" if kserve_tls else "", variable.get("value", ""))

    return {variable["name"]: value(variable) for variable in container.get("env", [])}


def as_pod(objects):
    """The predictor without the fields that KServe keeps for itself."""
    kserve = {"timeout", "minReplicas", "maxReplicas", "scaleMetric", "scaleTarget"}
    kserve |= {"deploymentStrategy", "autoScaling", "canaryTrafficPercent"}
    spec = {key: value for key, value in predictor(objects).items() if key not in kserve}
    metadata = service(objects)["metadata"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def every_option(mode):
    """Values that reach every part of the templates that the presets leave out."""
    scaling = {"minReplicas": 0, "maxReplicas": 3}
    if mode == "Standard":
        scaling |= {"minReplicas": 1, "prometheusUrl": "http://prometheus.monitoring:9090"}
    elif mode == LLM:
        scaling = {"minReplicas": 2}
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    return {
        "mode": mode,
        "image": {"repository": "registry.example:5000/ml/ayaserver", "tag": "1.10"},
        "model": {"storageUri": "s3://models/aya", "secretName": "s3"},
        "server": {"apiKeySecret": {"name": "keys"}, "maxModelLen": 4096, "logFormat": "json"},
        "scaling": scaling,
        "kernelCache": {"claimName": "kernels"},
        "monitoring": MONITORED | {"labels": {"release": "prometheus"}},
        "extraArgs": ["--max_num_seqs", 64],
        "annotations": {"example.org/owner": "ml"},
        "labels": {"team": "ml"},
        "serviceAccountName": "reader",
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"card": "mi210"},
        "tolerations": [{"key": "amd.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone]}
            }
        },
        "priorityClassName": "serving",
        "topologySpreadConstraints": [SPREAD],
        "podDisruptionBudget": {"enabled": True},
        "canaryTrafficPercent": 10 if mode == "Knative" else None,
        "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
        "envFrom": [{"configMapRef": {"name": "proxy"}}],
        "volumes": [{"name": "extra", "configMap": {"name": "extra"}}],
        "volumeMounts": [{"name": "extra", "mountPath": "/etc/extra", "readOnly": True}],
    }
