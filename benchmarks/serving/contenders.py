"""Who takes part, and the command that starts each with the same limits."""

import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ayaserver.backends.vllm.adapters import TARGETS
from benchmarks.serving import adapters
from benchmarks.serving.client import MODEL_NAME
from benchmarks.serving.models import Model
from benchmarks.serving.workloads import MAX_BATCHED_TOKENS, MAX_MODEL_LEN, MAX_REQUESTS, WORKLOADS

GREEDY = ("one", "16", "64", "articles", "steady")
LONG = ("64", "wikimedia", "long-answers", "document")
ADAPTED = ("16-lora",)
PLAIN = tuple(name for name in WORKLOADS if name not in ADAPTED)
DRAFTED = ("1-right", "1-wrong", "16-right", "16-wrong")
SHORT_STEP_TOKENS = 2048  # vLLM is timed with these too, and the faster of its two sizes counts
# With their scales, to tell what fits together.
WEIGHT_BYTES = {"int8": 1.0, "FP8": 1.0, "block FP8": 1.0, "NF4": 0.5625, "GPTQ": 0.53125}


@dataclass(frozen=True)
class Contender:
    title: str
    program: Literal["ayaserver", "vllm", "transformers"]
    engine: Literal["torch", "vllm", "transformers"]  # one engine's contenders share its caches
    flags: tuple[str, ...] = ()
    workloads: tuple[str, ...] = PLAIN  # those that --contenders gives it
    variant: str = "plain"  # see models.prepare
    large: bool = True  # whether it runs 32B when only --models or --workloads is given
    weights: str = "16 bits"
    # vLLM's largest graph. Its default of 128 would leave out steps with a short prompt.
    graph_rows: int = 512
    kv_cache_dtype: str = "auto"
    host: str = ""  # the contender whose server it uses, if it has none of its own
    fields: dict = field(default_factory=dict)  # more fields of each request


OURS, VLLM = Contender("ayaserver", "ayaserver", "torch"), Contender("vLLM", "vllm", "vllm")


def _kind(base: Contender, name: str, *flags: str, **changes: Any) -> Contender:
    return replace(base, title=f"{base.title} ({name})", flags=flags, **changes)


def _quantized(base: Contender, weights: str, *flags: str, **changes: Any) -> Contender:
    return _kind(base, weights, *flags, workloads=GREEDY, weights=weights, **changes)


def _with_fp8_cache(base: Contender, weights: str, *flags: str, **changes: Any) -> Contender:
    changes |= {"workloads": LONG, "weights": weights, "kv_cache_dtype": "fp8", "large": False}
    return _kind(base, f"{weights}, 8-bit cache", *flags, **changes)


def _lookup(method: str) -> Contender:
    """With as many draft tokens a step as ours."""
    lookup = {"method": method, "num_speculative_tokens": 15}
    flag = json.dumps(lookup | {"prompt_lookup_min": 2, "prompt_lookup_max": 5})
    return _kind(VLLM, method, f"--speculative-config={flag}", workloads=DRAFTED, large=False)


CONTENDERS = {
    "ayaserver": OURS,
    "ayaserver-int8": _quantized(OURS, "int8", "--quantization=int8"),
    "ayaserver-nf4": _quantized(OURS, "NF4", "--quantization=nf4"),
    "ayaserver-fp8": _quantized(OURS, "FP8", "--quantization=fp8"),
    "ayaserver-gptq": _quantized(OURS, "GPTQ", variant="gptq"),
    "ayaserver-fp8-kv8": _with_fp8_cache(OURS, "FP8", "--quantization=fp8"),
    "ayaserver-block-kv8": _with_fp8_cache(OURS, "block FP8", variant="block"),
    "ayaserver-auto": _kind(
        OURS, "speculating", "--speculation=auto", workloads=(*DRAFTED, "64-wrong")
    ),
    "ayaserver-lora": _kind(OURS, "LoRA", workloads=("16", *ADAPTED), variant="lora", large=False),
    "ayaserver-vllm": Contender(
        "ayaserver over vLLM", "ayaserver", "vllm", workloads=("one", "64"), large=False
    ),
    "vllm": VLLM,
    "vllm-tuned": _kind(VLLM, "tuned", "--api-server-count=2", large=False),
    "vllm-fp8": _quantized(VLLM, "FP8", "--quantization=fp8"),
    "vllm-gptq": _quantized(VLLM, "GPTQ", variant="gptq"),
    "vllm-fp8-kv8": _with_fp8_cache(VLLM, "FP8", "--quantization=fp8"),
    "vllm-block-kv8": _with_fp8_cache(VLLM, "block FP8", variant="block"),
    "vllm-ngram": _lookup("ngram"),
    "vllm-ngram-gpu": _lookup("ngram_gpu"),
    "vllm-lora": _kind(
        VLLM,
        "LoRA",
        "--enable-lora",
        f"--max-loras={len(adapters.NAMES)}",
        f"--max-lora-rank={adapters.RANK}",
        "--lora-target-modules",
        *TARGETS,
        workloads=ADAPTED,
        variant="lora",
        large=False,
        graph_rows=MAX_REQUESTS,  # with adapters, each size takes seconds to capture
    ),
    "transformers": Contender(
        "transformers", "transformers", "transformers", (), ("one", "16", "16-short"), large=False
    ),
}


def _in_short_steps(host: str) -> Contender:
    """It gets the same prompts as its host, so a salt keeps their prefix caches apart."""
    base = CONTENDERS[host]
    title = f"{base.title}, steps of {SHORT_STEP_TOKENS:,}"
    fields = {"vllm_xargs": {"step_tokens": SHORT_STEP_TOKENS}, "cache_salt": "short"}
    return replace(base, title=title, workloads=LONG, large=False, host=host, fields=fields)


HOSTS = ("vllm", "vllm-fp8-kv8", "vllm-block-kv8")
CONTENDERS |= {f"{host}-short": _in_short_steps(host) for host in HOSTS}


def server_of(name: str) -> str:
    return CONTENDERS[name].host or name


@dataclass(frozen=True)
class Allowance:
    """What a server may take when others share the card."""

    kv_tokens: int
    kv_bytes: int
    share: float  # of the card, for all that it holds


def server_command(
    contender: Contender,
    model: Model,
    folder: Path,
    port: int,
    dtype: str,
    on_gpu: bool,
    allowance: Allowance | None = None,
) -> list[str]:
    if contender.program == "transformers":
        job = {"folder": str(folder), "random": model.random, "dtype": dtype, "port": port}
        return [sys.executable, "-m", "benchmarks.serving.generate", json.dumps(job)]
    if contender.program == "ayaserver":
        command = ["ayaserver", f"--model_dir={folder}", f"--model_name={MODEL_NAME}"]
        command += [f"--http_port={port}", f"--backend={contender.engine}", "--log_format=json"]
        # Random weights would flatter it. A contender's own flags come later, and so win.
        command.append("--speculation=off")
    else:
        command = ["vllm.entrypoints.cli.main", "serve", str(folder), f"--port={port}"]
        command += [f"--served-model-name={MODEL_NAME}", "--disable-uvicorn-access-log"]
    command += ["--host=127.0.0.1", f"--dtype={dtype}", *contender.flags]
    command += [f"--max-model-len={MAX_MODEL_LEN}", f"--max-num-seqs={MAX_REQUESTS}"]
    if contender.variant == "lora":
        command += ["--lora-modules", *(f"{name}={folder / name}" for name in adapters.NAMES)]
    if model.random:
        command.append("--load-format=dummy")
    if contender.kv_cache_dtype != "auto":
        command.append(f"--kv-cache-dtype={contender.kv_cache_dtype}")
    if on_gpu and contender.engine == "vllm":  # our engine times its steps, and chooses
        command.append(f"--max-num-batched-tokens={MAX_BATCHED_TOKENS}")
    if contender in map(CONTENDERS.get, HOSTS):
        command.append("--scheduler-cls=benchmarks.serving.vllm_steps.StepsByRequest")
    command += _memory_flags(contender, model, on_gpu, allowance)
    if contender.engine == "vllm":
        command.append(
            f"--max-cudagraph-capture-size={contender.graph_rows}" if on_gpu else "--enforce-eager"
        )
    return [sys.executable, "-m", *command]


def _memory_flags(
    contender: Contender, model: Model, on_gpu: bool, allowance: Allowance | None
) -> list[str]:
    flags, share = [], model.memory_share
    if allowance and contender.engine == "torch":
        flags.append(f"--kv_cache_tokens={allowance.kv_tokens}")
    elif allowance:
        flags.append(f"--kv-cache-memory-bytes={allowance.kv_bytes}")
        # Given a cache's size, vLLM only checks that this much is free. Our front plans within it.
        share = round(allowance.share, 3) if contender.program == "ayaserver" else 0.02
    return [*flags, f"--gpu-memory-utilization={share}"] if on_gpu else flags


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
