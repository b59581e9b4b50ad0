"""What reaches vLLM, judged by its own parser, and what is refused before that."""

import logging
import os
import re
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from ayaserver.api import limits
from ayaserver.backends.choose import plan_for_backend
from ayaserver.backends.vllm import arguments, environment, rules
from ayaserver.backends.vllm.output import read_line
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.checkpoint.shipped import SHAPES
from ayaserver.errors import StartupError
from ayaserver.hardware.cards import named
from ayaserver.settings import parse
from tests.support.vllm import needs_vllm

AYA = SHAPES / "aya-expanse-8b"

OLDEST = rules.Release("vLLM 0.24", has_bitsandbytes=True, has_gptq_on_rocm=False)
CURRENT = rules.Release("vLLM 0.32")


def situation(flags, gpu="mi210", saved=None):
    _, settings = parse(["--backend=vllm", f"--model_dir={AYA}", *flags.split()], {})
    checkpoint = open_checkpoint(settings, need_weights=False)
    if saved:
        config = checkpoint.config | {"quantization_config": saved}
        checkpoint = replace(checkpoint, config=config, quantization=saved["quant_method"])
        if "format" in saved:  # it lacks the groups that our engine would need
            checkpoint = replace(checkpoint, unsupported="Only vLLM reads it.")
    return settings, checkpoint, named(gpu)


def command_line(*args, **kwargs):
    settings, checkpoint, hardware = situation(*args, **kwargs)
    return arguments.command_line(
        settings, checkpoint, plan_for_backend(settings, checkpoint, hardware)
    )


@needs_vllm
def test_our_settings_and_the_operators_reach_vllm():
    ours = "-tp 2 -pp 2 --max_model_len 4096 --max_num_seqs 9 --no_enable_prefix_caching -q fp8"
    theirs = "--block_size 32 --compilation-config.mode=0 --structured_outputs_config.backend auto"
    flags = f"{ours} --kv_cache_dtype fp8 --kv_cache_tokens 6400 {theirs}"
    options = arguments.parse(command_line(flags, "4xmi300x"))
    assert (options.tensor_parallel_size, options.pipeline_parallel_size) == (2, 2)
    assert (options.max_model_len, options.max_num_seqs, options.dtype) == (4096, 9, "float16")
    assert (options.quantization, options.kv_cache_dtype) == ("fp8", "fp8")
    assert options.enable_prefix_caching is False
    a_workers_token = 2 * 32 * 8 * 128 // 4
    assert options.block_size == 32
    assert 6400 + 32 <= options.kv_cache_memory_bytes / a_workers_token < 6600
    assert options.compilation_config.mode == 0
    assert options.structured_outputs_config.backend == "auto"


@needs_vllm
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cpu_ofload_gb 4", "--cpu_ofload_gb is neither.*Did you mean --cpu-offload-gb"),
        ("--cpu-off 4", "--cpu-off is neither"),
        ("--h11-max-header-size 1", "--h11-max-header-size is neither"),
        ("--block-size many", "--block-size.*many"),
        ("-zz", "-zz"),
        ("--logprobs_mode raw_logits", "Remove --logprobs-mode"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(flags, message):
    with pytest.raises(StartupError, match=message):
        arguments.parse(command_line(flags))


@needs_vllm
def test_the_api_allows_no_more_biases_than_vllm_survives():
    from vllm.v1.worker.gpu.sample.logit_bias import MAX_NUM_LOGIT_BIAS_TOKENS

    assert limits.LOGIT_BIASES <= MAX_NUM_LOGIT_BIAS_TOKENS


@pytest.mark.parametrize(
    ("flags", "saved", "expected"),
    [
        ("", None, []),
        ("-q nf4", None, ["--quantization=bitsandbytes"]),
        ("", "int8", ["--quantization=bitsandbytes"]),
        ("-q awq", "awq", []),
        ("", "gptq", []),
    ],
)
def test_quantization_takes_vllms_name(flags, saved, expected, monkeypatch):
    monkeypatch.setattr(rules, "installed", lambda: replace(OLDEST, has_gptq_on_rocm=True))
    words = command_line(flags, saved=saved and {"quant_method": saved})
    assert [word for word in words if word.startswith("--quantization")] == expected


@pytest.mark.parametrize(
    ("flags", "gpu", "saved", "message"),
    [
        ("-q fp8", "mi210", None, "--quantization fp8.*gfx90a.*gfx942"),
        ("-q fp8", "mi300x,mi100", None, "gfx908"),
        ("--kv_cache_dtype fp8_e4m3", "mi210", None, "--kv_cache_dtype fp8_e4m3.*gfx90a"),
        ("", "mi210", {"quant_method": "fp8"}, "checkpoint needs FP8"),
        ("", "mi210", {"quant_method": "compressed-tensors", "format": "float-quantized"}, "FP8"),
        ("-q int8", "mi210", None, "int8.*--backend torch"),
        ("-q awq", "mi210", None, "saved as AWQ"),
        ("", "mi210", {"quant_method": "gptq"}, "0.24 cannot run GPTQ.*saved as AWQ, without"),
        ("-tp 2", "2xmi210", {"quant_method": "nf4"}, "--pipeline_parallel_size"),
        ("-q int8 --dtype float32", "mi210", None, "torch; or serve a checkpoint"),
        ("--speculation 4 -sc.method=ngram", "mi210", None, "Give either"),
        ("-q nf4 --load_format dummy", "mi210", None, "real weights"),
        ('--device_map {"":0}', "mi210", None, "--device_map.*--tensor_parallel_size"),
    ],
)
def test_what_cannot_work_is_refused_with_the_way_out(flags, gpu, saved, message, monkeypatch):
    monkeypatch.setattr(rules, "installed", lambda: OLDEST)
    with pytest.raises(StartupError, match=message):
        command_line(flags, gpu, saved)


@pytest.mark.parametrize(
    ("release", "gpu", "on_vllm"),
    [
        (OLDEST, "2xmi210", "use --quantization nf4; or serve a checkpoint saved as AWQ"),
        (CURRENT, "2xmi210", "serve a checkpoint saved as AWQ or GPTQ"),
        (CURRENT, "2xmi300x", "use --quantization fp8; or serve a checkpoint saved as AWQ or GPTQ"),
    ],
)
def test_only_ways_out_that_work_are_offered(release, gpu, on_vllm, monkeypatch):
    monkeypatch.setattr(rules, "installed", lambda: release)
    with pytest.raises(StartupError) as refusal:
        command_line("-tp 2 -q int8", gpu)
    on_torch = "use --backend torch without --tensor_parallel_size 2"
    assert str(refusal.value).endswith(f"can {on_torch}; or {on_vllm}, without --quantization.")
    assert plan_for_backend(*situation("--backend torch -q int8", gpu)).fits
    for name in re.findall(r"--quantization (\w+)", on_vllm):
        assert plan_for_backend(*situation(f"-tp 2 -q {name}", gpu)).fits


@pytest.mark.parametrize("release", [OLDEST, CURRENT])
def test_a_misfit_is_offered_nf4_only_if_vllm_has_it(release, monkeypatch):
    monkeypatch.setattr(rules, "installed", lambda: release)
    plan = plan_for_backend(*situation("--gpu_memory_utilization 0.2"))
    assert any("nf4" in remedy.flags for remedy in plan.remedies) == release.has_bitsandbytes


@needs_vllm
def test_the_installed_release_is_read_without_importing_it():
    from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS

    assert rules.installed().has_bitsandbytes == ("bitsandbytes" in QUANTIZATION_METHODS)


def test_yarn_is_not_taken_past_its_context():
    settings, checkpoint, hardware = situation("--allow_long_max_model_len --max_model_len 9000")
    config = checkpoint.config | {"rope_scaling": {"type": "yarn", "factor": 2.0}}
    assert not rules.problem(settings, checkpoint, hardware.gpus)
    scaled = settings, replace(checkpoint, config=config), hardware.gpus
    assert "RoPE" in rules.problem(*scaled)
    assert not [*rules.ways_out(*scaled), *rules.four_bit_formats(*scaled)]  # no other format helps


def test_the_operators_overrides_must_keep_a_longer_contexts_rotations():
    long = "--allow_long_max_model_len --max_model_len 9000 --hf-overrides"
    with pytest.raises(StartupError, match="to --hf-overrides") as refusal:
        command_line(f'{long} {{"logit_scale":1}}')
    advised = re.search("{.*}", str(refusal.value))[0].replace(" ", "")
    for theirs in (advised, '{"rope_parameters":{"rope_type":"yarn","factor":4}}'):
        assert command_line(f"{long} {theirs}")[-2:] == ["--hf-overrides", theirs]


@pytest.mark.parametrize(("flags", "slots"), [("", 3), ("--max-cpu-loras 2", 2)])
def test_the_card_gets_no_more_adapters_than_the_host_may_hold(flags, slots):
    settings, checkpoint, hardware = situation(flags)
    plan = plan_for_backend(settings, checkpoint, hardware)
    adapted = replace(checkpoint, adapters=(SimpleNamespace(rank=8, varies=False),) * 3)
    assert f"--max-loras={slots}" in arguments.command_line(settings, adapted, plan)


def test_the_caches_size_leaves_the_block_size_to_vllm():
    assert not [word for word in command_line("--kv_cache_tokens 8192") if "block" in word]


@pytest.mark.parametrize(
    ("flags", "address"),
    [
        ("-tp 2", "127.0.0.1"),
        ("-tp 2 --nnodes 2", None),
        ("-tp 2 -n 2", None),
        ("-dp 2 -dpb=ray", None),
        ("-tp 2 --distributed_executor_backend ray", None),
        ("--kv-transfer-config {}", None),
    ],
)
def test_vllm_keeps_to_loopback_unless_it_needs_other_nodes(flags, address):
    assert environment.variables(situation(flags)[0]).get("VLLM_HOST_IP") == address


def test_aiter_has_made_its_copy_before_several_workers_start(tmp_path, monkeypatch):
    (tmp_path / "aiter.py").write_text(f"import os; os.mkdir({str(tmp_path / 'copy')!r})")
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(os.environ, PYTHONPATH=str(tmp_path), VLLM_PORT="tcp://vllm:80"):
        environment.prepare(situation("-tp 2")[0], named("2xmi300x").gpus)
        assert "VLLM_PORT" not in os.environ
    assert (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("gpu", "installed", "aiter", "hipblaslt"),
    [
        ("mi100", True, "0", "0"),
        ("mi210", True, "0", None),
        ("mi300x", True, "1", None),
        ("mi300x", False, "0", None),
        ("mi300x-dpx", True, "0", "0"),
        ("mi300x-cpx", True, "0", "0"),
    ],
)
def test_libraries_follow_the_card(gpu, installed, aiter, hipblaslt):
    variables = environment.card_variables(named(gpu).gpus, installed)
    assert variables["VLLM_ROCM_USE_AITER"] == aiter
    assert variables.get("TORCH_BLAS_PREFER_HIPBLASLT") == hipblaslt


@pytest.mark.parametrize(
    ("gpu", "tokens"), [("mi300x-cpx", 256), ("mi210", 1024), ("mi300x", 3072)]
)
def test_a_scored_chunks_logits_fit_beside_vllms_share(gpu, tokens):
    assert f"--long-prefill-token-threshold={tokens}" in command_line("", gpu)


def test_vllms_lines_keep_their_level_and_lose_their_prefix():
    line = "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:114] ValueError: no [room]\n"
    assert read_line(line) == (logging.ERROR, "ValueError: no [room]")
    assert read_line("a library's own line\n") == (logging.INFO, "a library's own line")
