"""Every setting, once: its type, default, reader, help, and the commands that take it."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from ayaserver.settings import values
from ayaserver.settings.values import Reader, boolean, choice, matching, whole

Quantization = Literal["none", "int8", "fp8", "nf4"]  # those that can be made from any model
SavedQuantization = Literal["awq", "gptq", "compressed-tensors"]

COMMANDS = {
    "serve": "Serve a model behind an OpenAI API (the default)",
    "plan": "Show whether and how a model fits, and how many replicas a load needs",
    "doctor": "Check the GPUs, drivers, libraries and kernels of this machine",
    "verify": "Load a model, and prove that this node serves it rightly, and how fast",
    "quantize": "Write a smaller checkpoint that transformers also loads",
    "compare": "Show what a weight format costs in quality, on your own texts",
    "batch": "Answer a JSONL file of requests, on a server or on a model loaded here",
}

# The sections of --help, and the commands that take each. `plan` and `verify` take `serve`'s.
SECTIONS = {
    "batch": ("batch",),
    "model": ("serve", "plan", "verify", "quantize", "batch", "compare"),
    "planning": ("plan",),
    "load": ("plan",),
    "verifying": ("verify",),
    "checking": ("doctor",),
    "report": ("plan", "verify", "doctor", "compare"),
    "output": ("quantize",),
    "comparing": ("compare",),
    "memory": ("serve", "plan", "verify", "batch", "compare"),
    "engine": ("serve", "plan", "verify", "batch"),
    "server": ("serve", "plan", "verify", "batch"),
    "KServe": ("serve", "plan", "verify", "batch"),
    "log": tuple(COMMANDS),
}


@dataclass(frozen=True)
class Flag:
    section: str
    default: object
    read: Reader
    help: str
    secret: bool  # no message shows its value, not even a wrong one


def _flag(section: str, default: object, read: Reader, help: str, *, secret: bool = False) -> Any:
    flag = Flag(section, default, read, help, secret)
    if default == {}:
        return field(default_factory=dict, hash=False, metadata={"flag": flag})
    return field(default=default, repr=not secret, metadata={"flag": flag})


_PORT = whole(1, 65535)
_HALF = {"half": "float16", "fp16": "float16", "bf16": "bfloat16"}
_DTYPE = choice("auto", "float16", "bfloat16", "float32", float="float32", fp32="float32", **_HALF)
_VLLM_FORMATS = {"bitsandbytes": "nf4", "awq_marlin": "awq", "gptq_marlin": "gptq"}
_MADE, _SAVED = get_args(Quantization), get_args(SavedQuantization)
_QUANTIZATION = choice(*_MADE, *_SAVED, compressed_tensors=_SAVED[-1], **_VLLM_FORMATS)
_LOAD_FORMAT = choice("safetensors", "dummy", auto="safetensors", bitsandbytes="safetensors")
_VLLM_PARSERS = {
    **dict.fromkeys(("qwen3", "deepseek_r1", "deepseek_v3", "glm45", "olmo3"), "think"),
    **dict.fromkeys(("cohere_command3", "cohere_command4"), "cohere"),
}
_REASONING = choice(
    "off", "auto", "think", "cohere", "mistral", true="auto", false="off", **_VLLM_PARSERS
)
_TOOL_CALLS = choice(
    *("auto", "hermes", "qwen3_coder", "mistral", "llama3_json", "cohere_command3"),
    qwen3_xml="qwen3_coder",
    llama4_json="llama3_json",
)
_LOG_LEVEL = choice("debug", "info", "warning", "error", warn="warning", critical="error")
_KEY = matching(r"[!-~]+", "printable ASCII without spaces, as it travels in a header")
_TARGET = matching(
    r"gfx(9|1\d)\d[0-9a-f]|sm_\d{2,3}", "a target such as gfx90a or sm_90", str.lower
)


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Settings:
    model_dir: str = _flag(
        "model", "/mnt/models", values.path, "folder that holds the checkpoint")
    model_id: str | None = _flag(
        "model", None, str, "model to download from the Hugging Face Hub instead")
    model_revision: str | None = _flag(
        "model", None, str, "branch, tag or commit of --model_id")
    tokenizer_revision: str | None = _flag(
        "model", None, str, "the same for its tokenizer, where that differs")
    hf_token: str | None = _flag(
        "model", None, _KEY, "token for the Hugging Face Hub; prefer HF_TOKEN", secret=True)
    trust_remote_code: bool = _flag(
        "model", False, boolean, "allow Python code that comes with the checkpoint to run")
    trust_checkpoint: bool = _flag(
        "model", False, boolean, "load weights that look damaged, or have an unknown quantization")
    dtype: Literal["auto", "float16", "bfloat16", "float32"] = _flag(
        "model", "auto", _DTYPE, "float16, bfloat16, float32, or auto to follow the checkpoint")
    quantization: Literal[Quantization, SavedQuantization] = _flag(
        "model", "none", _QUANTIZATION,
        f"{', '.join(_MADE)}; {', '.join(_SAVED)} only for a checkpoint saved that way")

    gpu: str | None = _flag(
        "planning", None, str.lower,
        "cards that need not be present, such as mi210, mi300x, mi300x-cpx, mi355x or 2xmi210")
    request_rate: float | None = _flag(
        "load", None, values.rate, "requests a second, for which to count the replicas")
    input_tokens: int | None = _flag(
        "load", None, values.tokens, "tokens in each request's prompt")
    output_tokens: int | None = _flag(
        "load", None, values.tokens, "tokens in each request's answer")
    shared_tokens: int = _flag(
        "load", 0, values.tokens_or_zero, "how many of the input tokens start every prompt alike")
    first_token_seconds: float | None = _flag(
        "load", None, values.seconds(0.001),
        "longest wait for the first token, at p90; else four times a lone request's, or 1")
    measured: str | None = _flag(
        "load", None, values.path, "report of `verify --json`, in place of estimates")
    seconds: float = _flag(
        "verifying", 60.0, values.seconds(0), "how long the mixed traffic runs")
    target: str | None = _flag(
        "checking", None, _TARGET, "check for a card that need not be present, such as gfx90a")
    json: bool = _flag(
        "report", False, boolean, "print JSON, and nothing else, to standard output")
    output_dir: str | None = _flag(
        "output", None, values.path, "folder to create for the quantized checkpoint")
    texts: tuple[str, ...] = _flag(
        "comparing", (), values.paths, "text files to score, such as one for each language")
    against: str | None = _flag(
        "comparing", None, values.path, "folder of a second checkpoint, in place of --quantization")

    input: str | None = _flag(
        "batch", None, values.path, "file of requests, in OpenAI's batch JSONL")
    output: str | None = _flag(
        "batch", None, values.path, "file of results; a run resumes from what it holds")
    url: str | None = _flag(
        "batch", None, values.url("http", "https"), "root of a server; else the model is loaded",
        secret=True)
    concurrency: int | None = _flag(
        "batch", None, whole(1, 8192), "most requests open at once; else twice --max_num_seqs")

    backend: Literal["auto", "torch", "vllm"] = _flag(
        "engine", "auto", choice("auto", "torch", "vllm", huggingface="torch"),
        "torch, vllm, or auto to use vLLM only for what torch cannot serve")
    load_format: Literal["safetensors", "dummy"] = _flag(
        "engine", "safetensors", _LOAD_FORMAT, "safetensors, or dummy for random weights")
    lora_modules: tuple[tuple[str, str], ...] = _flag(
        "engine", (), values.named_paths,
        "LoRA adapters to serve too, each as NAME=FOLDER, or NAME=OWNER/REPO[@REVISION]")
    device_map: str = _flag(
        "memory", "auto", values.path_or("auto"),
        "auto, or a map from modules to devices: inline JSON, or a JSON or YAML file")
    max_model_len: int | None = _flag(
        "memory", None, values.tokens_or_auto,
        "most tokens in a prompt plus its answer; else the model's")
    allow_long_max_model_len: bool = _flag(
        "memory", False, boolean, "let --max_model_len pass the limit in the model's config")
    max_num_seqs: int = _flag(
        "engine", 128, whole(1, 4096), "most sequences decoded at once")
    max_num_batched_tokens: int | None = _flag(
        "engine", None, values.tokens_or_auto,
        "most tokens in one step; else 8192 on a GPU, or fewer beside streams, and 512 on a CPU")
    gpu_memory_utilization: float = _flag(
        "memory", 0.92, values.fraction, "share of each card's memory to use")
    kv_cache_tokens: int | None = _flag(
        "engine", None, values.tokens_or_auto,
        "size of the KV cache; else what the plan leaves for it")
    kv_cache_dtype: str = _flag(
        "memory", "auto", str.lower,
        "auto for the type of --dtype; int8 or fp8; or another of vLLM's types, for its backend")
    enforce_eager: bool = _flag(
        "engine", False, boolean, "do not capture decode steps as graphs")
    enable_prefix_caching: bool = _flag(
        "engine", True, boolean, "reuse the KV cache of prompts that start alike")
    speculation: str = _flag(
        "engine", "auto", values.speculation,
        "verify draft tokens: auto, off, or the most tokens a step for a request, 2 to 32")
    engine_timeout: float = _flag(
        "engine", 120.0, values.seconds(1), "seconds without progress before the engine is hung")
    tensor_parallel_size: int = _flag(
        "engine", 1, whole(1, 1024), "cards that share each layer (vLLM)")
    pipeline_parallel_size: int = _flag(
        "engine", 1, whole(1, 1024), "groups of cards that each hold some layers (vLLM)")

    model_name: str = _flag(
        "server", "model", values.model_name, "the name that clients ask for")
    model_aliases: tuple[str, ...] = _flag(
        "server", (), values.model_names, "further names of the same model")
    host: str = _flag(
        "server", "127.0.0.1", lambda text: text.strip("[]"),
        "address to listen on; 0.0.0.0, which is every one, in a pod and in the image")
    http_port: int = _flag(
        "server", 8080, _PORT, "port to listen on; 8000 after a MODEL, as in vLLM")
    api_key: str | None = _flag(
        "server", None, _KEY, "bearer token that requests must carry; prefer AYASERVER_API_KEY",
        secret=True)
    api_keys_file: str | None = _flag(
        "server", None, values.path, "named keys, as lines of NAME:KEY and perhaps a top priority")
    allowed_origins: tuple[str, ...] = _flag(
        "server", (), values.origins, "sites whose pages may call, as https://HOST, or * for all")
    allowed_hosts: tuple[str, ...] = _flag(
        "server", (), values.hosts, "other names in Host that a server on loopback answers, or *")
    max_queued_requests: int = _flag(
        "server", 1024, whole(0), "sequences that may wait beyond --max_num_seqs; more get a 429")
    grace_period: float = _flag(
        "server", 30.0, values.seconds(0), "seconds that open requests may take after SIGTERM")
    openai_route_prefix: str = _flag(
        "server", "/openai", values.route_prefix, "another prefix for the routes under /openai")
    otlp_traces_endpoint: str | None = _flag(
        "server", None, values.url("http", "https", "grpc"), "OpenTelemetry collector for spans",
        secret=True)
    log_requests: bool = _flag(
        "server", True, boolean, "log a line for each request")
    unlogged_paths: tuple[str, ...] = _flag(
        "server", (), values.url_paths, "paths whose requests get no line in the log")
    chat_template: str | None = _flag(
        "server", None, values.path, "file with a Jinja chat template, in place of the model's")
    default_chat_template_kwargs: dict[str, Any] = _flag(  # noqa: RUF009
        "server", {}, values.json_object, "JSON with the template's variables; a request's win")
    exclude_tools_when_tool_choice_none: bool = _flag(
        "server", False, boolean, "leave the tools out of the prompt when tool_choice is none")
    generation_config: str = _flag(
        "server", "auto", values.path_or("auto", "vllm"),
        "sampling defaults: auto for the model's, vllm for none, or a folder with that JSON file")
    override_generation_config: dict[str, Any] = _flag(  # noqa: RUF009
        "server", {}, values.json_object, "JSON with sampling defaults that replace those")
    tool_call_parser: str = _flag(
        "server", "auto", _TOOL_CALLS,
        "how calls are written: auto, hermes, qwen3_coder, mistral, llama3_json or cohere_command3")
    reasoning_parser: str = _flag(
        "server", "off", _REASONING,
        "move thinking to the reply's reasoning: off, auto, think, cohere or mistral")

    enable_grpc: bool = _flag(
        "KServe", False, boolean, "also serve KServe's v2 protocol over gRPC")
    grpc_port: int = _flag(
        "KServe", 8081, _PORT, "port for gRPC")
    grpc_max_send_message_length: int = _flag(
        "KServe", 2**23, whole(1), "largest gRPC reply, in bytes")
    grpc_max_receive_message_length: int = _flag(
        "KServe", 2**23, whole(1), "largest gRPC request, in bytes")
    max_asyncio_workers: int | None = _flag(
        "KServe", None, whole(2, 1024), "threads for blocking work in the front process")
    event_loop: Literal["auto", "asyncio", "uvloop"] = _flag(
        "KServe", "auto", choice("auto", "asyncio", "uvloop"), "asyncio, uvloop, or auto")
    timeout_keep_alive: int = _flag(
        "KServe", 65, whole(0), "seconds before an idle connection is closed")
    enable_docs_url: bool = _flag(
        "KServe", False, boolean, "serve Swagger UI at /docs")
    ssl_certfile: str | None = _flag(
        "KServe", None, values.path, "certificate for HTTPS; port 8080 then becomes 8443")
    ssl_keyfile: str | None = _flag(
        "KServe", None, values.path, "its private key")
    enable_ssl_refresh: bool = _flag(
        "KServe", False, boolean, "read both files again when they change")

    log_format: Literal["text", "json"] = _flag(
        "log", "text", choice("text", "json"), "text, or json for one object a line")
    log_level: Literal["debug", "info", "warning", "error"] = _flag(
        "log", "info", _LOG_LEVEL, "debug, info, warning or error")
    termination_log: str | None = _flag(
        "log", None, values.path, "file that gets a fatal error; else /dev/termination-log, if any")

    # Flags that are not ours, as typed. Their values may be secret.
    vllm_args: tuple[str, ...] = field(default=(), repr=False)
    # As in vLLM, --api_key may have several values. These are those after the first.
    other_api_keys: tuple[str, ...] = field(default=(), repr=False)
    # Triton reads its own variables. These are their values, for the checks of the machine.
    c_compiler: str | None = None
    triton_cache: str = "~/.triton/cache"
    # KServe's word, in MODEL_INIT_MODE, that --model_dir may appear only after the start.
    model_arrives_late: bool = False
    # What the log must tell: settings that were translated, overridden or have no effect.
    notices: tuple[str, ...] = field(default=(), compare=False)

    @property
    def model_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.model_name, *self.model_aliases)))

    @property
    def api_keys(self) -> tuple[str, ...]:
        return (self.api_key, *self.other_api_keys) if self.api_key else ()

    @property
    def requires_key(self) -> bool:
        return bool(self.api_key or self.api_keys_file)

    @property
    def has_fp8_cache(self) -> bool:
        return self.kv_cache_dtype.startswith("fp8")
# fmt: on


FLAGS: dict[str, Flag] = {f.name: f.metadata["flag"] for f in fields(Settings) if f.metadata}


def flags_of(command: str) -> dict[str, Flag]:
    return {name: flag for name, flag in FLAGS.items() if command in SECTIONS[flag.section]}
