# Aya-expanse 32B on one MI210, from a calibrated 4-bit checkpoint: W4A16, GPTQ or AWQ.
# Make one on your own languages, as docs/formats.md shows, and set model.storageUri to its place.
model:
  name: aya-expanse-32b
  storageUri: pvc://models/aya-expanse-32b-w4a16
  sizeGiB: 19
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
gpu:
  count: 1
