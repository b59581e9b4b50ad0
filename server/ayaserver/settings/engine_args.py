"""Flags that are not ours: either a slip, or one of vLLM's engine arguments.

vLLM gets them all as typed when it serves. The tables say what each means for the torch backend.
"""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

from ayaserver.errors import StartupError
from ayaserver.settings.fields import Settings, flags_of
from ayaserver.settings.spelling import FLAG, name_of

# Names this alike are typos. None of vLLM's flags comes as close to one of ours.
_TYPO = 0.9

# fmt: off
# These change how vLLM does its work, and not the answers. The torch backend needs none.
TUNING = {
    # Kernels and graphs
    "attention_backend", "attention_config", "ac", "compilation_config", "cc", "kernel_config",
    "optimization_level", "o", "o0", "o1", "o2", "o3", "performance_mode", "linear_backend",
    "moe_backend", "mamba_backend", "gdn_prefill_backend", "cudagraph_capture_sizes",
    "max_cudagraph_capture_size", "disable_cascade_attn", "enable_flashinfer_autotune",
    "structured_outputs_config",
    # The KV cache and the scheduler
    "block_size", "mamba_block_size", "mamba_cache_mode", "prefix_caching_hash_algo",
    "disable_hybrid_kv_cache_manager", "swap_space", "async_scheduling", "enable_chunked_prefill",
    "long_prefill_token_threshold", "max_num_partial_prefills", "max_long_partial_prefills",
    "scheduler_reserve_full_isl", "scheduling_policy", "stream_interval",
    # Loading, and workers
    "use_tqdm_on_load", "safetensors_load_strategy", "max_parallel_loading_workers",
    "disable_custom_all_reduce", "distributed_executor_backend", "distributed_timeout_seconds",
    # Images and sound, which no request can bring
    "language_model_only", "skip_mm_profiling", "limit_mm_per_prompt", "mm_encoder_tp_mode",
    "mm_processor_cache_gb", "mm_processor_cache_type",
}
# fmt: on
# These make room for --lora_modules, which the torch backend does unasked.
LORA_ROOM = {"enable_lora", "max_loras", "max_lora_rank", "max_cpu_loras", "fully_sharded_loras"}
# With these values, these ask for what the torch backend does anyway.
USUAL = {
    "runner": ("auto", "generate"),
    "convert": ("auto", "none"),
    "tokenizer_mode": ("auto", "hf"),
    "config_format": ("auto", "hf"),
    "model_impl": ("auto", "vllm"),
}
# These ask for a part of vLLM, so --backend auto takes it.
VLLM_ONLY = {
    *("kv_transfer_config", "kv_events_config", "kv_offloading_size", "kv_offloading_backend"),
    *("speculative_config", "sc"),
}


def check_unknown(command: str, settings: Settings) -> None:
    """Refuse now what cannot be meant for vLLM. The chosen backend judges the rest."""
    names, unknown = flags_of(command), [flag for flag, _ in flags_with_values(settings)]
    typos = [each for each in unknown if get_close_matches(name_of(each), names, cutoff=_TYPO)]
    if wrong := unknown if command in ("doctor", "quantize", "compare") else typos:
        raise StartupError(f"{_describe(wrong, names)} See `ayaserver {command} --help`.")
    if settings.backend == "torch" or settings.url:
        refuse_vllm_args(settings)


def vllm_only_flags(settings: Settings) -> list[str]:
    return [flag for flag, _ in flags_with_values(settings) if _name(flag) in VLLM_ONLY]


def engine_flags(settings: Settings) -> list[str]:
    """Those that the torch backend refuses."""
    return [
        flag for flag, value in flags_with_values(settings) if not _tunes(flag, value, settings)
    ]


def refuse_vllm_args(settings: Settings) -> None:
    """Raise `StartupError` if there are flags that only the vLLM backend could take."""
    if unknown := engine_flags(settings):
        raise StartupError(
            f"{_describe(unknown, flags_of('serve'))} See `ayaserver --help`. "
            "vLLM's engine arguments need --backend vllm, unless they only tune it."
        )


def tuning_notice(settings: Settings) -> str | None:
    """For the log of the torch backend, which has refused all other engine arguments."""
    if flags := ", ".join(flag for flag, _ in flags_with_values(settings)):
        return f"The torch backend needs none of these flags, which only tune vLLM: {flags}."
    return None


def flags_with_values(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each flag, and the word that may be its value. That may be secret, so never show it."""
    words = settings.vllm_args
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if match := FLAG.fullmatch(word):
            yield match[1], match[2] or following


def _name(flag: str) -> str:
    return name_of(flag).partition(".")[0].removeprefix("no_")


def _tunes(flag: str, value: str, settings: Settings) -> bool:
    if (name := _name(flag)) in LORA_ROOM:
        return bool(settings.lora_modules) or name_of(flag) != name
    return name in TUNING or value.lower() in USUAL.get(name, ())


def _describe(flags: list[str], names: Collection[str]) -> str:
    def describe(flag: str) -> str:
        if "backend" in names and _name(flag) in LORA_ROOM:
            return f"{flag} needs --lora_modules NAME=PATH: adapters load at the start."
        if "backend" in names and _name(flag) in VLLM_ONLY:
            return f"{flag} needs the vLLM backend."
        close = get_close_matches(name_of(flag), names, n=1, cutoff=0.7)
        return f"Unknown flag {flag}." + (f" Did you mean --{close[0]}?" if close else "")

    return " ".join(map(describe, flags))
