# Aya-expanse 32B at 16 bits on vLLM, tensor parallel over two MI210s.
model:
  name: aya-expanse-32b
  storageUri: hf://CohereLabs/aya-expanse-32b
  sizeGiB: 61
server:
  # The default of Cohere's own API.
  overrideGenerationConfig: {temperature: 0.3}
  backend: vllm
  tensorParallelSize: 2
gpu:
  count: 2
