# Aya-expanse 32B at 16 bits, its layers split over two MI210s.
model:
  name: aya-expanse-32b
  storageUri: hf://CohereLabs/aya-expanse-32b
  sizeGiB: 61
gpu:
  count: 2
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
  # The output head shares the embeddings' weights, so both stay on card 0, which gets fewer layers.
  deviceMap:
    model.embed_tokens: 0
    model.norm: 0
    lm_head: 0
    model.layers.0: 0
    model.layers.1: 0
    model.layers.2: 0
    model.layers.3: 0
    model.layers.4: 0
    model.layers.5: 0
    model.layers.6: 0
    model.layers.7: 0
    model.layers.8: 0
    model.layers.9: 0
    model.layers.10: 0
    model.layers.11: 0
    model.layers.12: 0
    model.layers.13: 0
    model.layers.14: 0
    model.layers.15: 0
    model.layers.16: 0
    model.layers.17: 0
    model.layers.18: 0
    model.layers.19: 1
    model.layers.20: 1
    model.layers.21: 1
    model.layers.22: 1
    model.layers.23: 1
    model.layers.24: 1
    model.layers.25: 1
    model.layers.26: 1
    model.layers.27: 1
    model.layers.28: 1
    model.layers.29: 1
    model.layers.30: 1
    model.layers.31: 1
    model.layers.32: 1
    model.layers.33: 1
    model.layers.34: 1
    model.layers.35: 1
    model.layers.36: 1
    model.layers.37: 1
    model.layers.38: 1
    model.layers.39: 1
