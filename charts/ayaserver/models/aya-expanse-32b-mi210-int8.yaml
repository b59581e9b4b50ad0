# Aya-expanse 32B on one MI210, quantized to int8 while it loads.
# With a checkpoint from `ayaserver quantize`, lower model.sizeGiB to its size.
model:
  name: aya-expanse-32b
  storageUri: hf://CohereLabs/aya-expanse-32b
  sizeGiB: 61
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
  quantization: int8
gpu:
  count: 1
