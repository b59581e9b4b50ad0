"""Mistakes fail at `helm install`, with the reason."""

import pytest

from tests.deploy import chart

TYPOS = {
    "replicas=2": "replicas",
    "mode=Serverless": "'Standard', 'Knative'",
    "model.storageURI=s3://a/b": "storageURI",
    "model.name=a'b": "/model/name",
    "image.repository=registry.example/ayaserver:1.0": "/image/repository",
    "server.quantization=int4": "'nf4'",
    "server.deviceMap.model=gpu0": "/server/deviceMap/model",
    "server.apiKeySecret.nmae=keys": "nmae",
    "gpu.count=-1": "/gpu/count",
    "resources.limits.amd\\.com/gpu=1": "amd.com/gpu",
    "resources.requests.memory=16GB": "/resources/requests/memory",
    "resources.requests.memory=16": "/resources/requests/memory",
    "monitoring.podMonitor.enable=true": "enable",
    "securityContext.runAsUsr=1": "runAsUsr",
    "tolerations[0].efect=NoSchedule": "efect",
    "env[0].name=A,env[0].vaule=b": "vaule",
    "podDisruptionBudget.minAvailable=150%": "/podDisruptionBudget/minAvailable",
    "topologySpreadConstraints[0].maxSkew=1": "topologyKey",
    "mode=Knative,canaryTrafficPercent=101": "/canaryTrafficPercent",
    "public=yes": "/public",
    "server.overrideGenerationConfig.temprature=1": "temprature",
    "server.overrideGenerationConfig.top_p=high": "/server/overrideGenerationConfig/top_p",
    "labels.team=a b": "/labels/team",
}

ROLLING = "deploymentStrategy.rollingUpdate"
VOLUME = "volumes[0].name=a,volumes[0].secret.secretName=a"
MOUNT = "volumeMounts[0].name=a,volumeMounts[0].mountPath=/a"
AUTOSCALING = "mode=Knative,annotations.autoscaling\\.knative\\.dev"
VISIBILITY = "labels.networking\\.kserve\\.io/visibility"
SCRAPER = "monitoring.podMonitor.apiKeySecret"
KEYS = "server.apiKeysSecret.name=a"
LLM = "mode=LLMInferenceService"

CONTRADICTIONS = {
    "server.apiKeySecret.key=sk-secret": "needs server.apiKeySecret.name",
    "server.apiKeysSecret.key=teams": "needs server.apiKeysSecret.name",
    f"{SCRAPER}.key=scraper": f"needs {SCRAPER}.name",
    f"{SCRAPER}.name=a": "needs monitoring.podMonitor.enabled",
    f"{KEYS},monitoring.podMonitor.enabled=true,{SCRAPER}.name=a,{SCRAPER}.key=api-keys": "bare",
    f"{KEYS},{VOLUME},{MOUNT.replace('=/a', '=/etc/ayaserver/keys')}": 'Mount "a" elsewhere',
    "podDisruptionBudget.minAvailable=1": "needs podDisruptionBudget.enabled",
    "scaling.targetWaitingRequests=2": "needs KEDA and scaling.prometheusUrl",
    "server.kvCacheDtype=fp8,extraArgs={--kv-cache-dtype=int8}": "server.kvCacheDtype is set too",
    f"{VISIBILITY}=cluster-local,public=true": "public=true contradicts the label",
    f"{VISIBILITY}=exposed": "Set public=true",
    f"{LLM},fullnameOverride={'a' * 44}": "may have 43 characters",
    f"{LLM},model.storageUri=gs://a/b": "reads only hf, s3, pvc and oci",
    f"{LLM},scaling.maxReplicas=2": "Autoscaling needs mode=",
    f"{LLM},scaling.prometheusUrl=http://a": "Autoscaling needs mode=",
    f"{LLM},scaling.minReplicas=0": "needs mode=Knative",
    f"{LLM},canaryTrafficPercent=10": "needs mode=Knative",
    f"{LLM},deploymentStrategy.type=Recreate": "deploymentStrategy needs mode=Standard",
    f"{LLM},timeouts.requestSeconds=60": "has no time limit",
    f"{LLM},extraArgs={{--model_aliases=a}}": "by which the gateway routes",
    f"{LLM},env[0].name=VLLM_ADDITIONAL_ARGS": "give its flags in extraArgs",
    "env[0].name=VLLM_ADDITIONAL_ARGS": "give its flags in extraArgs",
    "extraArgs={--override-generation-config.top_p=0.9}": "add its keys there",
    "env[0].name=AYASERVER_OVERRIDE_GENERATION_CONFIG": "add its keys there",
    f"{LLM},model.storageUri=s3://a/b" + "{{c}}": "double braces in model",
    f"{LLM},server.otlpTracesEndpoint=http://a/" + "{{c}}": "double braces in server",
    f"{LLM},annotations.a=b" + "{{c}}": "double braces in annotations",
    f"{LLM},labels.app\\.kubernetes\\.io/name=a": "Remove app.kubernetes.io/name from labels",
    f"{LLM},volumes[0].name=dshm,volumes[0].secret.secretName=a": "Rename yours",
    f"{LLM},securityContext.readOnlyRootFilesystem=null": "KServe fills it in",
    f"{LLM},podSecurityContext.seccompProfile.type=Localhost": "Set securityContext.seccomp",
    "fullnameOverride=8b": "start with a letter",
    "fullnameOverride=aya.8b": 'refuses the name "aya.8b"',
    f"fullnameOverride={'a' * 49}": "has 49 characters",
    f"fullnameOverride={'a' * 47}": "over 52 characters together",
    "model.storageUri=hf://a/b:refs/pr/1,model.downloader=kserve": "a revision with a slash",
    "model.storageUri=hf://a/b:refs/pr/1,serviceAccountName=a": "a revision with a slash",
    f"{AUTOSCALING}/metric=cpu": "concurrency and rps",
    f"{AUTOSCALING}/class=hpa.autoscaling.knative.dev": "cannot scale on open requests",
    "canaryTrafficPercent=0": "canaryTrafficPercent needs mode=Knative",
    "podDisruptionBudget.minAvailable=0,podDisruptionBudget.maxUnavailable=1": "Remove one",
    "model.storageUri=": "Pass a preset",
    "model.storageUri=/mnt/models": "must look like s3://",
    "model.storageUri=S3://models/aya": "must look like s3://",
    "model.storageUri=hf://aya": "hf://OWNER/NAME",
    "model.storageUri=https://huggingface.co/a/b": "Write hf://a/b",
    "model.storageUri=s3://a/b,model.downloader=server": "needs an hf:// URI",
    "model.storageUri=pvc://a/b,model.secretName=s3": "model.secretName is not used",
    "model.sizeGiB=0": "model.sizeGiB is not set",
    "model.sizeGiB=0.0": "model.sizeGiB is not set",
    "server.backend=torch,server.tensorParallelSize=2,gpu.count=2": "Set server.backend=vllm",
    "server.backend=vllm,server.quantization=int8": "cannot quantize to int8",
    "server.backend=vllm,server.deviceMap.model=0": "takes no device map",
    "server.backend=vllm,gpu.count=2": "would use 1 of the 2 cards",
    "server.tensorParallelSize=2": "gpu.count is 1",
    "server.deviceMap.model=cuda:1": "names card 1",
    "server.deviceMap.model=0,gpu.count=0": "names card 0",
    "deploymentStrategy.type=Recreate,deploymentStrategy.rollingUpdate.maxSurge=1": "takes no",
    f"{ROLLING}.maxSurge=0,{ROLLING}.maxUnavailable=0%": "could never replace a pod",
    "podSecurityContext.runAsUser=0": "contradicts runAsNonRoot",
    "podSecurityContext.runAsUser=0,podSecurityContext.runAsNonRoot=false": "contradicts",
    "securityContext.privileged=true": "needs securityContext.allowPrivilegeEscalation=true",
    "mode=Knative,securityContext.privileged=true": "privileged needs mode=Standard",
    "mode=Knative,podSecurityContext.fsGroupChangePolicy=Always": "Policy needs mode=Standard",
    "mode=Knative,securityContext.seLinuxOptions.level=s0": "Options needs mode=Standard",
    "volumes[0].name=my_files,volumes[0].secret.secretName=a": 'the volume name "my_files"',
    f"{VOLUME},{VOLUME.replace('0', '1')}": 'volumes has "a" twice',
    f"{VOLUME},{MOUNT},{MOUNT.replace('0', '1')}/": 'volumeMounts has "/a/" twice',
    f"mode=Knative,fullnameOverride={'a' * 37},monitoring.alerts.enabled=true": "over 36",
    "scaling.minReplicas=0": "needs mode=Knative",
    "scaling.minReplicas=3,scaling.maxReplicas=2": "is below scaling.minReplicas",
    "scaling.maxReplicas=2": "needs KEDA and scaling.prometheusUrl",
    "mode=Knative,scaling.targetWaitingRequests=2": "need mode=Standard",
    "mode=Knative,deploymentStrategy.type=Recreate": "deploymentStrategy needs mode=Standard",
    "mode=Knative,timeouts.shutdownSeconds=0": "shutdownSeconds needs mode=Standard",
    "mode=Knative,env[0].name=PORT": "Knative reserves it",
    "mode=Knative,volumes[0].name=a,volumes[0].secret.secretName=a": "not in volumeMounts",
    "env[0].name=PYTHONPATH": "KServe refuses it",
    "env[0].name=AYASERVER_DTYPE": "set server.dtype",
    "env[0].name=A,env[1].name=A": "there twice",
    "extraArgs={--max-model-len=99}": "set server.maxModelLen",
    "extraArgs={-tp,2}": "set server.tensorParallelSize",
    "extraArgs={--http_port,9000}": "the probes need port 8080",
    "annotations.serving\\.kserve\\.io/deploymentMode=Knative": "set mode",
    "volumeMounts[0].name=a,volumeMounts[0].mountPath=/a": "not in volumes",
    "volumeMounts[0].name=a,volumeMounts[0].mountPath=/mnt/models": "pvc://CLAIM/FOLDER",
    "resources.requests.cpu=2,resources.limits.cpu=1500m": "is above resources.limits.cpu",
    "resources.limits.ephemeral-storage=16G": "would be evicted",
}


@pytest.mark.parametrize(("setting", "reason"), (TYPOS | CONTRADICTIONS).items())
def test_both_helms_refuse(setting, reason):
    for version in (3, 4):
        result = chart.template(chart.SMALL, "--set", setting, version=version)
        assert result.returncode != 0
        assert reason in result.stderr


def test_all_problems_are_reported_at_once():
    message = chart.template(release="8b", scaling={"minReplicas": 0}).stderr
    assert "start with a letter" in message
    assert "needs mode=Knative" in message


@pytest.mark.parametrize(
    "setting",
    [
        f"fullnameOverride={'a' * 46}",
        f"fullnameOverride={'a' * 48},mode=Knative",
        f"fullnameOverride={'a' * 48},allowLongHost=true",
        "model.storageUri=hf://a/b:refs/pr/1",
        "model.storageUri=pvc://models/kernels,kernelCache.claimName=kernels",
        "podDisruptionBudget=null,topologySpreadConstraints=null,annotations=null",
        "model.storageUri=pvc://claim",
        f"image.tag=1.0@sha256:{'0' * 64}",
        "server.tensorParallelSize=2,gpu.count=4,extraArgs={--pipeline_parallel_size=2}",
        "server.backend=vllm,gpu.count=2,extraArgs={-pp,2}",
        "global.anything=1",
        "server.apiKeySecret.key=api-key",
        "podDisruptionBudget.enabled=false,podDisruptionBudget.minAvailable=1",
        "extraArgs={--kv-cache-dtype=fp8}",
        "server.overrideGenerationConfig.temperature=null,"
        "extraArgs={--override-generation-config.top_p=0.9}",
        f"{VISIBILITY}=exposed,public=true",
        f"{LLM},fullnameOverride={'a' * 43},securityContext.readOnlyRootFilesystem=false",
        # Helm's --reuse-values leaves out the values that an older chart lacked.
        f"public=null,server.kvCacheDtype=null,server.overrideGenerationConfig=null,{SCRAPER}=null",
        f"mode=Knative,fullnameOverride={'a' * 36},monitoring.alerts.enabled=true",
        f"{ROLLING}.maxSurge=0",
        f"{ROLLING}.maxSurge=10%,{ROLLING}.maxUnavailable=0",
        "podSecurityContext.runAsUser=0,securityContext.runAsNonRoot=false",
        "podSecurityContext.runAsUser=0,securityContext.runAsUser=1000",
        "securityContext.privileged=true,securityContext.allowPrivilegeEscalation=true",
        "podSecurityContext.fsGroupChangePolicy=OnRootMismatch",
        "securityContext=null,podSecurityContext=null,gpu.groups=null,env=null,labels=null",
    ],
)
def test_what_is_near_a_mistake_is_accepted(setting):
    assert chart.render(chart.SMALL, "--set", setting) == chart.render(
        chart.SMALL, "--set", setting, version=3
    )
