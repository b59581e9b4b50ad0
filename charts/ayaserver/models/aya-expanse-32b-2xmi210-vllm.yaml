# Aya-expanse 32B at 16 bits on vLLM, tensor parallel over two MI210s.
model:
  name: aya-expanse-32b
  storageUri: hf://CohereLabs/aya-expanse-32b
  sizeGiB: 61
server:
  backend: vllm
  tensorParallelSize: 2
gpu:
  count: 2
