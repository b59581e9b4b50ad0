mode: LLMInferenceService
public: false
image: {repository: "registry.example:5000/ml/ayaserver", tag: "0.3.0"}
model: {name: aya, storageUri: "s3://models/aya-expanse-32b", sizeGiB: 61, secretName: s3}
server:
  backend: torch
  dtype: float16
  quantization: int8
  kvCacheDtype: int8
  overrideGenerationConfig: {temperature: 0.3, max_new_tokens: 512}
  deviceMap: {"": 0, model.layers.39: 1}
  maxModelLen: 4096
  logFormat: json
  apiKeySecret: {name: keys}
gpu: {count: 2, groups: [44, 109]}
timeouts: {startupSeconds: 900, shutdownSeconds: 120}
scaling: {minReplicas: 2}
kernelCache: {claimName: kernels}
monitoring:
  podMonitor: {enabled: true, apiKeySecret: {name: scraper, key: token}}
  alerts: {enabled: true}
  dashboard: {enabled: true}
extraArgs: [--max_num_seqs=64]
labels: {team: ml}
adapters: [{name: legal, storageUri: "hf://example/legal-lora:v2"}]
podDisruptionBudget: {enabled: true, minAvailable: 1}
