"""From our settings and plan to vLLM's command line, which is steadier than its classes."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NoReturn

from ayaserver import formats
from ayaserver.backends.vllm.adapters import cpu_lora_flags, lora_flags
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.contract import MAX_LOGPROBS
from ayaserver.errors import StartupError
from ayaserver.formats.kv import VLLM_NAMES
from ayaserver.logs import log
from ayaserver.planning.plan import Plan
from ayaserver.settings import Settings, flags_with_values
from ayaserver.units import GIB

BYTES_PER_LOGIT = 10  # 16-bit logits, their float32 log-softmax, and one copy
LARGEST_BLOCK_TOKENS = 128  # that vLLM chooses itself for attention
# With one of these, vLLM talks to other machines.
_BEYOND_THE_NODE = {"--data-parallel-address", "--ec-transfer-config", "--kv-transfer-config"}
# vLLM's short names for flags that this package reads.
_LONG_NAMES = {
    "-n": "--nnodes",
    "-dpa": "--data-parallel-address",
    "-dpb": "--data-parallel-backend",
    "-sc": "--speculative-config",
}

# Engine arguments that would break what the front promises, and why.
RESERVED = {
    "--tokenizer": "the tokenizer comes with the checkpoint",
    "--skip-tokenizer-init": "JSON schemas need vLLM to have the tokenizer",
    "--logprobs-mode": "the API gives log-probabilities before temperature and penalties",
    "--max-logprobs": f"the API's limit is {MAX_LOGPROBS}",
    "--num-gpu-blocks-override": "use --kv_cache_tokens",
    "--headless": "a --node_rank above 0 is enough to make a worker node",
}


def passed_flags(settings: Settings) -> dict[str, str]:
    """The operator's own arguments for vLLM, in vLLM's spelling, each with its first value."""
    heads = ((flag.partition(".")[0], value) for flag, value in flags_with_values(settings))
    passed = {_LONG_NAMES.get(head, head).replace("_", "-"): value for head, value in heads}
    return {flag: value for flag, value in passed.items() if flag.startswith("--")}


def passed_number(settings: Settings, flag: str) -> int:
    text = passed_flags(settings).get(flag, "")
    return int(text) if text.isdecimal() else 0  # vLLM's parser will refuse what is no number


def is_one_node(settings: Settings) -> bool:
    passed = passed_flags(settings)
    if "ray" in map(passed.get, ("--distributed-executor-backend", "--data-parallel-backend")):
        return False
    return passed_number(settings, "--nnodes") <= 1 and _BEYOND_THE_NODE.isdisjoint(passed)


def command_line(settings: Settings, checkpoint: Checkpoint, plan: Plan) -> list[str]:
    passed = passed_flags(settings)
    for flag, reason in RESERVED.items():
        if flag in passed:
            raise StartupError(f"Remove {flag}: {reason}.")
    ours: dict[str, object] = {
        "--model": checkpoint.folder,
        "--tokenizer": checkpoint.tokenizer_folder,
        "--served-model-name": settings.model_name,
        "--trust-remote-code": settings.trust_remote_code,
        "--dtype": plan.dtype,
        "--kv-cache-dtype": VLLM_NAMES.get(settings.kv_cache_dtype, settings.kv_cache_dtype),
        "--max-model-len": plan.max_model_len,
        "--max-num-seqs": plan.max_num_seqs,
        "--max-num-batched-tokens": plan.max_num_batched_tokens,
        "--max-logprobs": MAX_LOGPROBS,
        "--gpu-memory-utilization": settings.gpu_memory_utilization,
        "--tensor-parallel-size": settings.tensor_parallel_size,
        "--pipeline-parallel-size": settings.pipeline_parallel_size,
        "--enforce-eager": settings.enforce_eager,
        "--no-enable-prefix-caching": not settings.enable_prefix_caching,
        "--no-use-tqdm-on-load": True,
        "--disable-log-stats": True,  # its periodic line; our own stat logger still runs
        "--scheduler-cls": "ayaserver.backends.vllm.scheduler.make_scheduler",  # for grammars
        "--worker-extension-cls": "ayaserver.backends.vllm.loopback.WorkerExtension",
        # It only checks a stand-in, and so need not load a second library for that.
        "--structured-outputs-config": '{"backend": "guidance"}',
        "--hf-overrides": _longer_context(settings, checkpoint, plan),
        **_lookup(settings),
        **_weights(settings, checkpoint),
        **lora_flags(checkpoint, passed_number(settings, "--max-cpu-loras")),
        **_scoring(checkpoint, plan),
        "--kv-cache-memory-bytes": _cache_bytes(settings, plan),
    }
    on_cpu = plan.devices[0].name == "cpu"
    if on_cpu:
        ours["--use-fp64-gumbel"] = True  # or a seed holds only if the whole batch has seeds
        # There, a seeded request whose prompt is cut into chunks ends vLLM's engine.
        step = max(plan.max_num_batched_tokens, plan.max_model_len)
        ours |= {"--no-enable-chunked-prefill": True, "--max-num-batched-tokens": step}
        if step > plan.max_num_batched_tokens:
            log.info("On a CPU, vLLM takes each prompt whole, so a step has up to %d tokens.", step)
    kept = {flag: value for flag, value in ours.items() if value and flag not in passed}
    overruling = cpu_lora_flags(checkpoint) if on_cpu else {}
    return [*_words(kept), *settings.vllm_args, *_words(overruling)]


def parse(words: list[str]) -> Namespace:
    """Read the arguments with the installed vLLM's own parser."""
    from vllm import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    def refuse(message: str) -> NoReturn:
        raise StartupError(f"vLLM refuses its arguments: {message}")

    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser(allow_abbrev=False))
    _refuse_unknown(words, parser)
    parser.error = refuse
    return parser.parse_args(words)


def _refuse_unknown(words: list[str], parser: ArgumentParser) -> None:
    known = parser._option_string_actions
    for typed in (word.partition("=")[0] for word in words if word.startswith("--")):
        flag = typed.partition(".")[0].replace("_", "-")
        if flag not in known:
            close = get_close_matches(flag.lower(), known, n=1, cutoff=0.75)
            raise StartupError(
                f"{typed} is neither a flag of ayaserver nor an engine argument of vLLM. "
                + (f"Did you mean {close[0]}?" if close else "See `ayaserver --help`.")
            )


def _words(flags: dict[str, object]) -> Iterator[str]:
    for flag, value in flags.items():
        if isinstance(value, tuple):
            yield from (flag, *value)
        else:
            yield flag if value is True else f"{flag}={value}"


def _lookup(settings: Settings) -> dict[str, object]:
    """vLLM's lookup verifies its drafts however full the batch is, so `auto` leaves it off."""
    if not settings.speculation.isdecimal():
        return {}
    if "--speculative-config" in passed_flags(settings):
        raise StartupError("Give either a number as --speculation, or --speculative_config.")
    lookup = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 5}
    drafts = {"num_speculative_tokens": int(settings.speculation) - 1}
    return {"--speculative-config": json.dumps(lookup | drafts)}


def _weights(settings: Settings, checkpoint: Checkpoint) -> dict[str, object]:
    format = formats.find(
        checkpoint.quantization if checkpoint.is_quantized else settings.quantization
    )
    if format.is_bitsandbytes:
        return {"--quantization": "bitsandbytes"}  # which brings its own loader
    # For a quantized checkpoint, vLLM picks the fastest kernel when the format is not named. But
    # it looks for GPTQ's and AWQ's own files of options only when it is.
    now = format is not formats.DENSE and not checkpoint.is_quantized
    named = now or (checkpoint.options_apart and format.name in ("awq", "gptq"))
    return {"--load-format": settings.load_format, "--quantization": named and format.name}


def _longer_context(settings: Settings, checkpoint: Checkpoint, plan: Plan) -> str | None:
    """vLLM's table of rotations ends at the config's length, and it would read past that."""
    if plan.max_model_len <= checkpoint.max_positions:
        return None
    keys = ("max_position_embeddings", "model_max_length")  # Cohere's models prefer the second
    lengths = dict.fromkeys(keys, plan.max_model_len)
    text = json.dumps({"text_config": lengths} if "text_config" in checkpoint.config else lengths)
    theirs = " ".join(settings.vllm_args)  # these replace ours, and may scale the rotations instead
    extends = "rope_" in theirs or all(key in theirs for key in keys)
    if "--hf-overrides" in passed_flags(settings) and not extends:
        raise StartupError(
            f"Add {text} to --hf-overrides. Without it, vLLM has no rotations past "
            f"{checkpoint.max_positions} tokens, which --max_model_len needs."
        )
    return text


def _scoring(checkpoint: Checkpoint, plan: Plan) -> dict[str, object]:
    """vLLM plans no room for scoring a prompt, which holds the logits of a whole chunk.

    Running out would end the engine, so a chunk gets at most half of what vLLM leaves on the card.
    """
    device = plan.devices[0]
    room = (device.total_bytes - device.budget_bytes) // 2
    fitting = max(256, room // (BYTES_PER_LOGIT * checkpoint.vocab_size) // 256 * 256)
    binds = device.name != "cpu" and fitting < min(plan.max_num_batched_tokens, plan.max_model_len)
    return {"--long-prefill-token-threshold": binds and fitting}


def _cache_bytes(settings: Settings, plan: Plan) -> int | None:
    """For each worker. Bytes leave it to vLLM to size its blocks and to group the layers."""
    on_cpu = plan.devices[0].name == "cpu"  # there it would claim most of the host's memory
    if not (settings.kv_cache_tokens or on_cpu):
        return None
    planned = max(device.kv_cache_bytes for device in plan.devices)
    if not planned and settings.kv_cache_tokens:
        raise StartupError(
            "--kv_cache_tokens cannot work, since the size of a token in this model's cache is "
            "unknown. Give vLLM's --kv_cache_memory_bytes instead."
        )
    if on_cpu and plan.partial and not settings.kv_cache_tokens:
        return max(planned, GIB)
    workers = settings.tensor_parallel_size * settings.pipeline_parallel_size if on_cpu else 1
    tokens = plan.kv_cache_tokens or settings.kv_cache_tokens or plan.max_model_len
    # vLLM keeps one block empty, and a sliding window needs one more.
    spare = 2 * (passed_number(settings, "--block-size") or LARGEST_BLOCK_TOKENS)
    return planned * (tokens + spare) // tokens // workers
