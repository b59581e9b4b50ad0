# Aya-expanse 8B at 16 bits on one MI210.
model:
  name: aya-expanse-8b
  storageUri: hf://CohereLabs/aya-expanse-8b
  sizeGiB: 15
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
gpu:
  count: 1
