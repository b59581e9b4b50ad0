"""Who takes part, and the command that starts each with the same limits."""

import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from benchmarks.serving import adapters
from benchmarks.serving.client import MODEL_NAME
from benchmarks.serving.models import Model
from benchmarks.serving.workloads import MAX_BATCHED_TOKENS, MAX_MODEL_LEN, MAX_REQUESTS

# With their scales, to tell what fits together.
WEIGHT_BYTES = {"int8": 1.0, "FP8": 1.0, "block FP8": 1.0, "NF4": 0.5625, "GPTQ": 0.53125}
VLLM_STEPS = (1024, 2048, 3072)  # beside MAX_BATCHED_TOKENS


@dataclass(frozen=True)
class Contender:
    title: str
    program: Literal["ayaserver", "vllm", "transformers"]
    flags: tuple[str, ...] = ()
    variant: str = "plain"  # see models.prepare
    weights: str = "16 bits"
    kv_cache_dtype: str = "auto"
    real_vocabulary: bool = False  # the cost of a schema's masks depends on it
    step_tokens: int = 0  # ayaserver's; at 0 it chooses them itself
    graph_tokens: int = 512  # vLLM's, whose default would leave out steps with a short prompt
    host: str = ""  # the contender whose server it uses, if it has none of its own
    fields: dict = field(default_factory=dict)  # more fields of each request


OURS, VLLM = Contender("ayaserver", "ayaserver"), Contender("vLLM", "vllm")


def _kind(base: Contender, name: str, *flags: str, **changes: Any) -> Contender:
    return replace(base, title=f"{base.title} ({name})", flags=flags, **changes)


def _quantized(base: Contender, weights: str, *flags: str, **changes: Any) -> Contender:
    return _kind(base, weights, *flags, weights=weights, **changes)


def _with_fp8_cache(base: Contender, weights: str, *flags: str, **changes: Any) -> Contender:
    changes |= {"weights": weights, "kv_cache_dtype": "fp8"}
    return _kind(base, f"{weights}, 8-bit cache", *flags, **changes)


def _for_features(name: str, *flags: str, **changes: Any) -> Contender:
    """These are compared with each other, so all take steps of one size."""
    return _kind(OURS, name, *flags, real_vocabulary=True, step_tokens=2048, **changes)


def _in_steps(host: str, tokens: int) -> Contender:
    """It gets the same prompts as its host, so a salt keeps their prefix caches apart."""
    base = CONTENDERS[host]
    fields = {"vllm_xargs": {"step_tokens": tokens}, "cache_salt": str(tokens)}
    return replace(base, title=f"{base.title}, steps of {tokens:,}", host=host, fields=fields)


CONTENDERS = {
    "ayaserver": OURS,
    "ayaserver-int8": _quantized(OURS, "int8", "--quantization=int8"),
    "ayaserver-nf4": _quantized(OURS, "NF4", "--quantization=nf4"),
    "ayaserver-fp8": _quantized(OURS, "FP8", "--quantization=fp8"),
    "ayaserver-gptq": _quantized(OURS, "GPTQ", variant="gptq"),
    "ayaserver-fp8-kv8": _with_fp8_cache(OURS, "FP8", "--quantization=fp8"),
    "ayaserver-int8-kv8": _with_fp8_cache(OURS, "int8", "--quantization=int8"),
    "ayaserver-block-kv8": _with_fp8_cache(OURS, "block FP8", variant="block"),
    "ayaserver-plain": _for_features("plain"),
    "ayaserver-auto": _for_features("speculating", "--speculation=auto"),
    "ayaserver-lora": _for_features("LoRA", variant="lora"),
    "vllm": VLLM,
    "vllm-graphs": _kind(VLLM, "graphs of up to 1,024 tokens", graph_tokens=1024),
    "vllm-fp8": _quantized(VLLM, "FP8", "--quantization=fp8"),
    "vllm-gptq": _quantized(VLLM, "GPTQ", variant="gptq"),
    "vllm-fp8-kv8": _with_fp8_cache(VLLM, "FP8", "--quantization=fp8"),
    "vllm-block-kv8": _with_fp8_cache(VLLM, "block FP8", variant="block"),
    "transformers": Contender("transformers", "transformers"),
}
CONTENDERS |= {
    f"{host}-{tokens}": _in_steps(host, tokens)
    for host, contender in CONTENDERS.items()
    if contender.program == "vllm"
    for tokens in VLLM_STEPS
}


def server_of(name: str) -> str:
    return CONTENDERS[name].host or name


@dataclass(frozen=True)
class KvCache:
    """Its size is fixed, so that servers can share the card."""

    tokens: int
    bytes: int


def server_command(
    contender: Contender,
    model: Model,
    folder: Path,
    port: int,
    dtype: str,
    on_gpu: bool,
    cache: KvCache,
) -> list[str]:
    if contender.program == "transformers":
        job = {"folder": str(folder), "random": model.random, "dtype": dtype, "port": port}
        return [sys.executable, "-m", "benchmarks.serving.generate", json.dumps(job)]
    if contender.program == "ayaserver":
        command = _our_command(folder, port, on_gpu, cache)
    else:
        command = _vllm_command(folder, port, on_gpu, cache, contender.graph_tokens)
    command += [*contender.flags, "--host=127.0.0.1", f"--dtype={dtype}"]
    command += [f"--max-model-len={MAX_MODEL_LEN}", f"--max-num-seqs={MAX_REQUESTS}"]
    if contender.step_tokens:
        command.append(f"--max-num-batched-tokens={contender.step_tokens}")
    if contender.variant == "lora":
        command += ["--lora-modules", *(f"{name}={folder / name}" for name in adapters.NAMES)]
    if model.random:
        command.append("--load-format=dummy")
    if contender.kv_cache_dtype != "auto":
        command.append(f"--kv-cache-dtype={contender.kv_cache_dtype}")
    return [sys.executable, "-m", *command]


def _our_command(folder: Path, port: int, on_gpu: bool, cache: KvCache) -> list[str]:
    command = ["ayaserver", f"--model_dir={folder}", f"--model_name={MODEL_NAME}"]
    command += [f"--http_port={port}", "--backend=torch", "--log_format=json"]
    # Random weights would flatter speculation. A contender's own flags come later, and so win.
    command += ["--speculation=off", f"--kv_cache_tokens={cache.tokens}"]
    return [*command, "--gpu-memory-utilization=0.98"] if on_gpu else command


def _vllm_command(
    folder: Path, port: int, on_gpu: bool, cache: KvCache, graph_tokens: int
) -> list[str]:
    command = ["vllm.entrypoints.cli.main", "serve", str(folder), f"--port={port}"]
    command += [f"--served-model-name={MODEL_NAME}", "--disable-uvicorn-access-log"]
    command.append(f"--max-num-batched-tokens={MAX_BATCHED_TOKENS}")
    command.append("--scheduler-cls=benchmarks.serving.vllm_steps.StepsByRequest")
    # Given a cache's size, vLLM only checks that this share is free.
    command += [f"--kv-cache-memory-bytes={cache.bytes}", "--gpu-memory-utilization=0.02"]
    graphs = f"--max-cudagraph-capture-size={graph_tokens}"
    return [*command, graphs if on_gpu else "--enforce-eager"]


def environment(cache: Path) -> dict[str, str]:
    """Point every cache of compiled or tuned code into `cache`, so that empty means cold."""
    caches = (
        "TRITON_CACHE_DIR",
        "TORCHINDUCTOR_CACHE_DIR",
        "TORCH_EXTENSIONS_DIR",
        "VLLM_CACHE_ROOT",
        "FLASHINFER_WORKSPACE_BASE",
        "CUDA_CACHE_PATH",
        "AMD_COMGR_CACHE_DIR",
    )
    return {name: str(cache / name.lower()) for name in caches} | {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
    }
