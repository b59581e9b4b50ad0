# Aya-23 35B at 16 bits, its layers split over two MI210s.
model:
  name: aya-23-35b
  storageUri: hf://CohereLabs/aya-23-35B
  sizeGiB: 66
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
gpu:
  count: 2
scaling:
  # Without grouped KV heads, a token takes eight times the cache of Aya-expanse 32B's.
  targetOpenRequests: 8
