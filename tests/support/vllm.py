"""What it takes to start the server on vLLM: on a card, or on its CPU build (tools/vllm_cpu.py)."""

import pytest
import torch

needs_vllm = pytest.mark.vllm

ON_CARD = torch.cuda.is_available()
VLLM_FLAGS = ("--backend", "vllm", "--dtype", "float32", "--enforce_eager")
VLLM_ENV = {"TORCH_COMPILE_DISABLE": "1"}

if ON_CARD:
    # Several servers share the card. Only this attention takes float32.
    VLLM_FLAGS += ("--gpu_memory_utilization", "0.1", "--attention_backend", "TRITON_ATTN")
    VLLM_ENV["TRITON_F32_DEFAULT"] = "ieee"  # or its products would keep only 10 bits
else:
    VLLM_ENV |= {
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # saves a worker process
        "TRITON_INTERPRET": "0",  # conftest.py turns it on, for our own kernels
        "OMP_NUM_THREADS": "1",
    }
