# Start from a preset in models/. A null means "worked out by the chart", as described beside it.

# Standard or Knative make an InferenceService in that deployment mode, which cannot change after
# installation. LLMInferenceService makes an object of that kind.
mode: Standard

# Whether the gateway serves the model, or only pods can reach it. Null: if server has a key.
public: null

# The service's name. Empty: the release's name.
fullnameOverride: ""
# Allow a name plus namespace of over 52 characters, where KServe's domainTemplate does not join them.
allowLongHost: false

image:
  # Built from this project's Dockerfile or blubber.yaml, and pushed to your registry.
  repository: ayaserver
  # Empty: the chart's appVersion. A digest may follow, as in 0.3.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent

model:
  # What clients send as "model". Empty: the service's name.
  name: ""
  # s3://BUCKET/FOLDER, pvc://CLAIM/FOLDER, hf://OWNER/NAME[:REVISION], or another KServe URI.
  storageUri: ""
  # The size of the model's files. Ephemeral storage and host memory follow from it.
  sizeGiB: 0
  # A Secret with HF_TOKEN, or with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secretName: ""
  # Who downloads an hf:// model: kserve (its storage initializer) or server (the model server).
  # auto: the server, unless other values need KServe, as a serviceAccountName without secretName does.
  downloader: auto

# LoRA adapters, each with a name and a storageUri: pvc://CLAIM/FOLDER, hf://OWNER/NAME[:REVISION],
# or a folder inside model.storageUri.
adapters: []

server:
  # auto, torch or vllm.
  backend: auto
  # auto, float16, bfloat16 or float32.
  dtype: auto
  # none, int8, fp8 or nf4. A quantized checkpoint needs none; awq, gptq and compressed-tensors
  # only name one.
  quantization: none
  # A map from module to a card's number or cpu. Not for vLLM. Null or auto: the server plans one.
  deviceMap: null
  # How many cards share each layer. Above 1 it needs vLLM.
  tensorParallelSize: 1
  # The longest prompt plus answer, in tokens. Null: the model's own.
  maxModelLen: null
  # auto, fp8 or int8. The last two hold about twice the tokens.
  kvCacheDtype: auto
  # Sampling defaults in place of the model's, such as {temperature: 0.3}.
  overrideGenerationConfig: {}
  # A Jinja chat template's text, in place of the model's: --set-file server.chatTemplate=FILE.
  chatTemplate: ""
  # text or json.
  logFormat: text
  # An OpenTelemetry collector, such as http://otel-collector:4318. Empty: no traces.
  otlpTracesEndpoint: ""
  # A Secret that holds the key that clients must send. No name: no key is needed.
  apiKeySecret:
    name: ""
    key: api-key
  # A Secret that holds named keys, as lines of NAME:KEY. A change needs no restart.
  apiKeysSecret:
    name: ""
    key: api-keys

gpu:
  # Cards or partitions for each replica. 0 serves on the CPU.
  count: 1
  resource: amd.com/gpu
  # The group ids that own /dev/kfd and /dev/dri/renderD* on your nodes: `stat -c %g /dev/kfd`.
  # 44 is Debian's video group. The render group's id varies by host; 109 and 110 are guesses.
  groups: [44, 109, 110]

# cpu, memory and ephemeral-storage. What you leave out follows from model, server and gpu.
resources:
  requests: {}
  limits: {}

timeouts:
  # From the pod's start to its first answer.
  startupSeconds: 1800
  # One request, streamed or not. Knative allows at most 600 unless its own limit is raised.
  # An LLMInferenceService has no such limit.
  requestSeconds: 600
  # How long a stopping pod may finish open requests. Not in Knative mode. Null: requestSeconds.
  shutdownSeconds: null

scaling:
  # 0 scales to zero, in Knative mode only.
  minReplicas: 1
  # Null: as many as minReplicas, and at least 1.
  maxReplicas: null
  # Add replicas to keep each one's open requests below this.
  targetOpenRequests: 32
  # Also to keep each one's waiting requests below this. Standard mode only. Null: 4.
  targetWaitingRequests: null
  # Where KEDA reads those numbers. Standard mode needs it to autoscale, and with it needs KEDA.
  prometheusUrl: ""

# A Deployment's strategy. Standard mode only. Empty: stop a pod first, so no spare GPU is needed.
deploymentStrategy: {}

# The newest revision's share of the requests. Knative mode only. Null: all of them.
canaryTrafficPercent: null

# Limits how many replicas the draining of nodes may stop at once.
podDisruptionBudget:
  # Null: off, and a bound below is an error.
  enabled: null
  # A number or a percentage, for one of these two. Both null: one replica may be down.
  maxUnavailable: null
  minAvailable: null

kernelCache:
  # An existing PersistentVolumeClaim that keeps compiled kernels and their tuning between pods.
  claimName: ""

monitoring:
  # These two need the Prometheus operator.
  podMonitor:
    enabled: false
    # A Secret with one of the server's keys, bare. Without it, a scrape has totals and no series by key.
    apiKeySecret:
      name: ""
      key: api-key
  alerts:
    enabled: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
  # Added to all three, for your Prometheus's or Grafana's selectors.
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# More flags for the server, such as ["--max_num_seqs=64"].
extraArgs: []

# The rest has Kubernetes' own format. KServe copies annotations and labels to the pods.
annotations: {}
labels: {}
serviceAccountName: ""
imagePullSecrets: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# One without a labelSelector spreads this release's pods.
topologySpreadConstraints: []
env: []
envFrom: []
volumes: []
volumeMounts: []
