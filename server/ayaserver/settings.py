"""Flags and environment variables, read here and nowhere else."""

from dataclasses import dataclass
from typing import Literal

Quantization = Literal["none", "int8", "nf4"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    model_dir: str = "/mnt/models"
    model_id: str | None = None
    model_revision: str | None = None
    tokenizer_revision: str | None = None
    model_name: str = "model"
    trust_remote_code: bool = False
    load_format: Literal["safetensors", "dummy"] = "safetensors"
    host: str = "0.0.0.0"
    http_port: int = 8080
    api_key: str | None = None
    log_format: Literal["text", "json"] = "text"
    backend: Literal["auto", "torch", "vllm"] = "auto"
    dtype: Literal["auto", "float16", "bfloat16", "float32"] = "auto"
    quantization: Literal["none", "int8", "nf4", "fp8", "awq", "gptq"] = "none"
    device_map: str = "auto"
    max_model_len: int | None = None
    max_num_seqs: int = 128
    max_num_batched_tokens: int | None = None
    gpu_memory_utilization: float = 0.92
    kv_cache_tokens: int | None = None
    kv_cache_dtype: str = "auto"
    enforce_eager: bool = False
    enable_prefix_caching: bool = True
    engine_timeout: float = 120.0
    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1
    vllm_args: tuple[str, ...] = ()
