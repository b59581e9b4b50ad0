mode: Standard
image: {repository: "registry.example:5000/ml/ayaserver", tag: "0.1.0"}
model: {name: aya, storageUri: "s3://models/aya-expanse-32b", sizeGiB: 61, secretName: s3}
server:
  backend: torch
  dtype: float16
  quantization: int8
  deviceMap: {"": 0, model.layers.39: 1}
  maxModelLen: 4096
  logFormat: json
  apiKeySecret: {name: keys}
gpu: {count: 2, groups: [44, 109]}
resources:
  limits: {memory: 32Gi}
timeouts: {startupSeconds: 900, requestSeconds: 300, shutdownSeconds: 120}
scaling:
  minReplicas: 1
  maxReplicas: 3
  targetOpenRequests: 48
  targetWaitingRequests: 2
  prometheusUrl: http://prometheus.monitoring:9090
kernelCache: {claimName: kernels}
monitoring:
  podMonitor: {enabled: true}
  alerts: {enabled: true}
  dashboard: {enabled: true}
  labels: {release: prometheus}
extraArgs: [--max_num_seqs=64]
labels: {team: ml}
nodeSelector: {card: mi210}
tolerations: [{key: amd.com/gpu, operator: Exists, effect: NoSchedule}]
env: [{name: NCCL_DEBUG, value: WARN}]
