"""Settings of the servers that ayaserver replaces: KServe's, vLLM's and Wikimedia's.

Each is honoured, or has no effect and is logged, or would change the answers and is refused.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ayaserver.errors import StartupError
from ayaserver.settings.values import boolean

Notify = Callable[[str], None]


class Given(NamedTuple):
    """A value for one of our settings, and how the user spelt its source."""

    name: str
    text: str
    source: str
    notice: str | None = None  # logged only if this value is the one used


OTHER_NAMES = {
    "disable_log_requests": "no_log_requests",
    "enable_log_requests": "log_requests",
    "no_enable_log_requests": "no_log_requests",
    "max_length": "max_model_len",
    "served_model_name": "model_name",
    "revision": "model_revision",
    "port": "http_port",
    "shutdown_timeout": "grace_period",
    "device_memory_utilization": "gpu_memory_utilization",
    "disable_uvicorn_access_log": "no_log_requests",
    "no_disable_uvicorn_access_log": "log_requests",
    "disable_access_log_for_endpoints": "unlogged_paths",
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "q": "quantization",
}

_OUR_LOG = "the log has one format; choose it with --log_format"
_NO_PREDICTOR = "this server is the predictor and calls no other"
_ONE_PROCESS = "one process batches all requests; add replicas to scale"
_NO_TEXT = "prompts and answers are never logged"
NO_EFFECT = {
    "workers": _ONE_PROCESS,
    "api_server_count": _ONE_PROCESS,
    "max_threads": "gRPC calls share the event loop",
    "disable_lower_case": "text is never lower-cased",
    "max_log_len": _NO_TEXT,
    "enable_log_outputs": _NO_TEXT,
    "enable_log_deltas": _NO_TEXT,
    "uvicorn_log_level": "--log_level sets the level of the whole log",
    "log_error_stack": "an unexpected error is always logged with its traceback",
    "disable_log_stats": "the log has no periodic line, and /metrics always answers",
    "collect_detailed_traces": "each span has all the times that are measured",
    "enable_prompt_tokens_details": "usage always has cached_tokens",
    "enable_request_id_headers": "replies always have X-Request-Id",
    "disable_fastapi_docs": "/docs is off without --enable_docs_url",
    "download_dir": "downloads go to HF_HUB_CACHE",
    "enable_latency_logging": "each request's log line has its times",
    "configure_logging": _OUR_LOG,
    "log_config_file": _OUR_LOG,
    "access_log_format": _OUR_LOG,
    "enable_auto_tool_choice": "tools always work",
    "protocol": _NO_PREDICTOR,
    "predictor_protocol": _NO_PREDICTOR,
    "predictor_use_ssl": _NO_PREDICTOR,
    "predictor_request_timeout_seconds": _NO_PREDICTOR,
    "predictor_request_retries": _NO_PREDICTOR,
}

_ENCODERS = "it is for encoder models, and this server only generates text"
_PROXY = "this server lacks it; a proxy in front can do that"
_REPLIES = "this server cannot change its requests or replies in that way"
REFUSED = {
    "disable_special_tokens": _ENCODERS,
    "tensor_input_names": _ENCODERS,
    "return_token_type_ids": _ENCODERS,
    "return_offsets_mapping": _ENCODERS,
    "return_probabilities": _ENCODERS,
    "return_raw_logits": _ENCODERS,
    "predictor_host": _NO_PREDICTOR,
    "enable_predictor_health_check": _NO_PREDICTOR,
    "root_path": "use --openai_route_prefix, or let the proxy strip its prefix",
    "grpc": "--enable_grpc serves KServe's protocol, and vLLM's is not served",
    **dict.fromkeys(("ssl_ca_certs", "ssl_ciphers", "uds", "middleware"), _PROXY),
    **dict.fromkeys(("allow_credentials", "allowed_methods", "allowed_headers"), _PROXY),
    **dict.fromkeys(("tool_parser_plugin", "reasoning_parser_plugin", "tool_server"), _REPLIES),
    **dict.fromkeys(("return_tokens_as_token_ids", "enable_force_include_usage"), _REPLIES),
    **dict.fromkeys(("trust_request_chat_template", "tokens_only"), _REPLIES),
}

# The values with which these flags ask for what this server always does.
ALWAYS = {
    "task": ("text_generation", "generate", "auto"),
    "chat_template_content_format": ("auto", "string"),
    "response_role": ("assistant",),
    "ssl_cert_reqs": ("0",),
}

FOREIGN_FLAGS = {*ALWAYS, *NO_EFFECT, *REFUSED}

_VARIABLES = {
    "MODEL_NAME": "model_name",
    "MODEL_ID": "model_id",
    "MODEL_DIR": "model_dir",
    "MODEL_PATH": "model_dir",
    "DTYPE": "dtype",
    "MAX_MODEL_LEN": "max_model_len",
    "MAX_NUM_SEQS": "max_num_seqs",
    "MAX_NUM_BATCHED_TOKENS": "max_num_batched_tokens",
    "TENSOR_PARALLEL_SIZE": "tensor_parallel_size",
    "GPU_MEMORY_UTILIZATION": "gpu_memory_utilization",
    "KV_CACHE_DTYPE": "kv_cache_dtype",
    "ENFORCE_EAGER": "enforce_eager",
    "KSERVE_TLS_CERT_FILE": "ssl_certfile",
    "KSERVE_TLS_KEY_FILE": "ssl_keyfile",
}
# These need no notice, since their names say what they do. One holds a secret.
_VLLM_VARIABLES = {
    "VLLM_API_KEY": "api_key",
    "VLLM_LOGGING_LEVEL": "log_level",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "allow_long_max_model_len",
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "timeout_keep_alive",
}
_FOR_VLLM = "pass vLLM's flag of that name"
_IDLE_VARIABLES = {
    "ATTN_IMPLEMENTATION": "each backend has its own attention kernels",
    "TRUST_REMOTE_CODE": "only --trust_remote_code lets a checkpoint's code run",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "adapters load at the start, from --lora_modules",
    "VLLM_LOGGING_CONFIG_PATH": _OUR_LOG,
    "ATTENTION_BACKEND": _FOR_VLLM,
    "BLOCK_SIZE": _FOR_VLLM,
    "DISABLE_CUSTOM_ALL_REDUCE": _FOR_VLLM,
    "LANGUAGE_MODEL_ONLY": _FOR_VLLM,
    "SKIP_MM_PROFILING": _FOR_VLLM,
}


def check_foreign_flag(name: str, typed: str, text: str, notify: Notify) -> None:
    """`name` may be a switch's negation."""
    value = "false" if name.startswith("no_") else text.lower().replace("-", "_") or "true"
    name = name.removeprefix("no_")
    if name in REFUSED and value != "false":
        raise StartupError(f"Remove {typed}: {REFUSED[name]}.")
    if name in NO_EFFECT:
        notify(f"{typed} has no effect: {NO_EFFECT[name]}.")
    elif name in ALWAYS and value not in ALWAYS[name]:
        raise StartupError(f"Remove {typed}: here, {name} can only be {ALWAYS[name][0]}.")


def foreign_variables(environ: Mapping[str, str], notify: Notify) -> Iterator[Given]:
    for variable, name in _VARIABLES.items():
        text = environ.get(variable)
        if text and variable == "MODEL_ID" and environ.get("MODEL_PATH"):
            notify("MODEL_ID has no effect: MODEL_PATH overrides it.")
        elif text:
            text = text.removeprefix("torch.") if name == "dtype" else text
            yield Given(name, text, variable, f"{variable} means --{name} {text}.")
    for variable, name in _VLLM_VARIABLES.items():
        if text := environ.get(variable):
            yield Given(name, text, variable)
    if (prefix := environ.get("KSERVE_OPENAI_ROUTE_PREFIX")) is not None:
        yield Given("openai_route_prefix", prefix or "/", "KSERVE_OPENAI_ROUTE_PREFIX")
    for variable, reason in _IDLE_VARIABLES.items():
        if environ.get(variable):
            notify(f"{variable} has no effect: {reason}.")
    if device := environ.get("DEVICE", "").lower():
        yield _device_map(device)
    yield from _quantization(environ, notify)


def _device_map(device: str) -> Given:
    if device in ("auto", "balanced", "balanced_low_0", "sequential"):
        return Given("device_map", "auto", "DEVICE", f"DEVICE={device} means --device_map auto.")
    everything = json.dumps({"": "cuda:0" if device == "cuda" else device})
    return Given("device_map", everything, "DEVICE", f"DEVICE={device} puts the whole model there.")


def _quantization(environ: Mapping[str, str], notify: Notify) -> Iterator[Given]:
    """Wikimedia's Aya class reads only BITSANDBYTES_DTYPE, and its base class only QUANTIZED."""
    llm_class = environ.get("LLM_CLASS", "")
    if llm_class.lower() not in ("", "llm.llm", "llm.aya"):
        raise StartupError(
            f"LLM_CLASS is {llm_class!r}, but this server replaces only llm.LLM and llm.Aya. "
            "Remove it to serve the model as a text generator."
        )
    try:
        quantized = boolean(environ.get("QUANTIZED") or "false")
    except ValueError:
        raise StartupError(
            f"QUANTIZED is {environ['QUANTIZED']!r}, but must be true or false."
        ) from None

    source, mode = "BITSANDBYTES_DTYPE", environ.get("BITSANDBYTES_DTYPE")
    said = f"{source}={mode}"
    if mode is None and llm_class.lower() == "llm.aya":
        source, mode, said = "LLM_CLASS", "int4", "LLM_CLASS=llm.Aya implies int4, which"
    if mode is not None:
        if quantized:
            notify(f"QUANTIZED has no effect: {source} decides the quantization.")
        ours = {"int4": "nf4", "nf4": "nf4", "int8": "int8"}.get(mode.lower(), "none")
        detail = ": NF4 takes the place of FP4, at the same size" if mode.lower() == "int4" else ""
        yield Given("quantization", ours, source, f"{said} means --quantization {ours}{detail}.")
    elif quantized:
        yield Given("quantization", "int8", "QUANTIZED", "QUANTIZED means --quantization int8.")
