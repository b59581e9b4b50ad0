# Aya-expanse 8B at 16 bits on one 24 GB partition of an MI300X (CPX mode).
# If your device plugin gives partitions a resource name of their own, set gpu.resource.
model:
  name: aya-expanse-8b
  storageUri: hf://CohereLabs/aya-expanse-8b
  sizeGiB: 15
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
gpu:
  count: 1
scaling:
  # The KV cache is small here.
  targetOpenRequests: 16
