# Aya-expanse 32B at 16 bits on one 96 GB partition of an MI300X (DPX mode).
# If your device plugin gives partitions a resource name of their own, set gpu.resource.
model:
  name: aya-expanse-32b
  storageUri: hf://CohereLabs/aya-expanse-32b
  sizeGiB: 61
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
gpu:
  count: 1
