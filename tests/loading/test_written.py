"""Checkpoints that llm-compressor, AutoRound and GPTQModel wrote: see `write_checkpoints.py`."""

import json
import logging
import shutil
from contextlib import nullcontext
from typing import get_args

import pytest
import torch
from safetensors.torch import load_file, save_file

from ayaserver.backends.choose import choose_backend, refuse_unsupported
from ayaserver.backends.vllm import rules
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.errors import StartupError
from ayaserver.formats import FORMATS
from ayaserver.hardware.cards import named
from ayaserver.loading import reader
from ayaserver.settings import Quantization, Settings, parse
from tests.support.checkpoints import make_tokenizer
from tests.support.engine import make_engine, needs_gpu
from tests.support.planning import describe, plan_for
from tests.support.written import WRITTEN, error

NAMES = sorted(path.name for path in WRITTEN.iterdir())
DOWN = "model.layers.0.mlp.down_proj"


@pytest.fixture(autouse=True)
def many_slabs(monkeypatch):
    monkeypatch.setattr(reader, "SLAB_VALUES", 1)


@pytest.fixture
def written(tmp_path):
    """Copy a checkpoint. `edit` changes its tensors, and `options` its `quantization_config`."""

    def copy(name, edit=None, **options):
        folder = shutil.copytree(WRITTEN / name, tmp_path / str(len(list(tmp_path.iterdir()))))
        make_tokenizer().save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        kept = {} if "quant_method" in options else config["quantization_config"]
        config["quantization_config"] = kept | options
        (folder / "config.json").write_text(json.dumps(config))
        if edit:
            edit(tensors := load_file(WRITTEN / name / "model.safetensors"))
            save_file(tensors, folder / "model.safetensors")
        return folder

    return copy


def qkv(engine):
    return engine.runner.decoder.layers[0].attention.qkv_proj.parts


def renamed(tensors, old, new):
    for name in [name for name in tensors if name.endswith(old)]:
        tensors[name.removesuffix(old) + new] = tensors.pop(name)


@pytest.mark.parametrize("name", NAMES)
def test_it_matches_transformers_in_the_memory_that_its_config_plans(written, name):
    engine = make_engine(folder := written(name))
    assert error(folder, engine) < 1e-3
    assert len(qkv(engine)) == (2 if name == "mixed" else 1)

    (folder / "model.safetensors").unlink()
    plan = plan_for(folder, dtype="float32")
    targets = {
        id(destination.target): destination.target
        for destination in engine.runner.decoder.destinations
    }
    assert (plan.backend, plan.weights_bytes) == ("torch", sum(t.nbytes for t in targets.values()))
    make_engine(folder, load_format="dummy")  # which ends with a check of its output


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
def test_it_runs_on_the_kernels(written, name, caplog):
    # Longer steps may round their activations to FP8.
    engine = make_engine(folder := written(name), dtype="float16", max_num_batched_tokens=32)
    assert engine.runner.model.recorder
    assert error(folder, engine) < 0.03
    assert "more slowly" not in caplog.text


def test_fp8s_own_method_has_the_same_tensors_under_other_names(written, caplog):
    blocks = written(
        "fp8-block",
        lambda tensors: renamed(tensors, "weight_scale", "weight_scale_inv"),
        quant_method="fp8",
        weight_block_size=[128, 128],
    )
    assert error(blocks) < 1e-3

    def as_scalars(tensors):
        tensors |= {name: t.reshape(()).float() for name, t in tensors.items() if "_scale" in name}

    with caplog.at_level(logging.INFO, "ayaserver"):
        folder = written("fp8-tensor", as_scalars, quant_method="fp8", activation_scheme="static")
        assert error(folder) < 1e-3
    assert "scales for activations are not used" in caplog.text


def test_both_conventions_agree_on_a_zero_point_of_zero(written):
    def second(tensors):
        tensors[f"{DOWN}.qzeros"] &= ~0xF0

    def first(tensors):
        second(tensors)
        tensors |= {name: t - 0x11111111 for name, t in tensors.items() if "qzeros" in name}

    older = written("gptq-v2", first, checkpoint_format="gptq", format="gptq")
    assert error(older) == error(written("gptq-v2", second)) > 1e-3


def test_matrices_in_different_orders_are_not_joined(written):
    def shift_groups(tensors):
        module = "model.layers.0.self_attn.v_proj"
        tensors[f"{module}.g_idx"] = (tensors[f"{module}.g_idx"] + 1) % 4
        for name in (f"{module}.scales", f"{module}.qzeros"):
            tensors[name] = tensors[name].roll(1, 0)

    engine = make_engine(folder := written("gptq-ordered", shift_groups, desc_act=False))
    assert len(qkv(engine)) == 2
    assert error(folder, engine) < 1e-3


def test_compressed_tensors_with_activation_order(written):
    """llm-compressor no longer writes this, so GPTQModel's tensors are transposed into it."""

    def transpose(tensors):
        tensors |= {name: t + 0x11111111 for name, t in tensors.items() if "qzeros" in name}
        tensors |= {name: t.t().contiguous() for name, t in tensors.items() if "_proj" in name}
        parts = {"qweight": "packed", "scales": "scale", "qzeros": "zero_point", "g_idx": "g_idx"}
        for old, new in parts.items():
            renamed(tensors, f".{old}", f".weight_{new}")

    options = compressed(strategy="group", group_size=32, symmetric=False, actorder="group")
    assert error(written("gptq-ordered", transpose, **options)) < 1e-3


def test_autogptqs_biases_of_zero_are_left_out(written):
    assert error(written("gptq-auto-round", put("bias", torch.zeros(128)))) < 1e-3


def put(suffix, value):
    """`value` is a tensor, a function of the old one, or None to remove it."""

    def edit(tensors):
        old = tensors.pop(f"{DOWN}.{suffix}", None)
        if value is not None:
            tensors[f"{DOWN}.{suffix}"] = value(old).contiguous() if callable(value) else value

    return edit


@pytest.mark.parametrize(
    ("name", "suffix", "value", "message"),
    [
        ("awq", "qzeros", None, "lack tensors"),
        ("awq", "qweight", torch.t, "has shape"),
        ("gptq-ordered", "g_idx", None, "lack tensors"),
        ("gptq-ordered", "g_idx", lambda old: old + 1, "32 columns in each group"),
        ("gptq-ordered", "g_idx", torch.zeros_like, "32 columns in each group"),
        ("gptq-v2", "scales", lambda old: old.repeat(2, 1), "has shape"),
        ("w4a16", "weight_packed", torch.Tensor.long, "has type I64"),
        ("w8a8", "weight_scale", None, "lack tensors"),
        ("fp8-block", "weight_scale", torch.ones(1), "has shape"),
        ("fp8-tensor", "weight", lambda old: old.to(torch.float8_e5m2), "has type F8_E5M2"),
    ],
)
def test_damage_is_named_before_loading(written, name, suffix, value, message):
    with pytest.raises(StartupError, match=message) as refusal:
        open_checkpoint(Settings(model_dir=str(written(name, put(suffix, value)))))
    assert f"{DOWN}.{suffix}" in str(refusal.value)


@pytest.mark.parametrize("name", NAMES)
def test_its_config_also_sizes_it_for_vllm(written, name, monkeypatch):
    monkeypatch.setattr(rules, "installed", rules.Release)
    (weights := written(name) / "model.safetensors").unlink()
    ours, split = plan_for(weights.parent), plan_for(weights.parent, "2xmi300x", backend="vllm")
    assert (split.partial, split.weights_bytes) == (False, ours.weights_bytes)


@pytest.mark.parametrize(
    ("name", "suffix", "value", "message"),
    [
        ("gptq-auto-round", "qzeros", lambda old: old + 0x10, "zero points other than 8"),
        ("gptq-auto-round", "bias", torch.ones(128), "no such bias"),
        ("awq", "scales", lambda old: old / 0, "NaN, infinite"),
        (
            "fp8-block",
            "weight",
            lambda old: (old.float() * torch.nan).to(old.dtype),
            "NaN",
        ),
    ],
)
def test_bad_values_are_named_while_loading(written, name, suffix, value, message):
    with pytest.raises(StartupError, match=f"{DOWN}.*{message}"):
        make_engine(written(name, put(suffix, value)))


def compressed(format="pack-quantized", inputs=None, **weights):
    weights = {"num_bits": 4, "type": "int", "strategy": "channel"} | weights
    scheme = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    options = {"format": format, "config_groups": {"a": scheme}, "ignore": ["lm_head"]}
    return {"quant_method": "compressed-tensors", **options}


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("gptq-v2", {"bits": 8}, "bits 8"),
        ("gptq-v2", {"group_size": 16}, "groups of 16"),
        ("gptq-v2", {"checkpoint_format": "marlin"}, "marlin"),
        ("gptq-v2", {"dynamic": {r"+:.*\.k_proj": {"bits": 3}}}, "bits 3"),
        ("gptq-v2", {"lm_head": True}, "quantized lm_head"),
        ("awq", {"version": "GEMV"}, "GEMV"),
        ("fp8-block", {"quant_method": "fp8", "scale_fmt": "ue8m0"}, "ue8m0"),
        ("w4a16", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("w4a16", {"transform_config": {"config_groups": {}}}, "transform_config"),
        ("w4a16", compressed("nvfp4-pack-quantized"), "nvfp4"),
        ("w4a16", compressed(inputs={"num_bits": 8}), "input_activations"),
        ("w8a8", compressed("int-quantized", num_bits=8, symmetric=False), "zero points"),
    ],
)
def test_a_variant_that_we_lack_goes_to_vllm(written, name, options, cause):
    settings = Settings(model_dir=str(written(name, **options)), load_format="dummy")
    backend, reason = choose_backend(settings, open_checkpoint(settings))
    assert backend == "vllm"
    assert cause in reason


@pytest.mark.parametrize(
    ("name", "options", "key"),
    [
        ("awq", {"modules_to_not_convert": "mlp"}, "modules_to_not_convert"),
        ("w4a16", {"ignore": ["re:("]}, "ignore"),
        ("w4a16", {"config_groups": [1]}, "config_groups"),
        ("fp8-block", {"quant_method": "fp8", "weight_block_size": [0, 128]}, "weight_block_size"),
    ],
)
def test_a_wrong_option_is_named(written, name, options, key):
    with pytest.raises(StartupError, match=f"config.json: .*{key} must be"):
        open_checkpoint(Settings(model_dir=str(written(name, **options))))


@pytest.mark.parametrize(
    ("name", "options", "needs"),
    [
        ("fp8-block", {}, True),
        ("mixed", {}, True),
        ("w4a16", compressed(type="float", scale_dtype="torch.float8_e4m3fn"), True),
        ("w8a8", {"quant_method": "quark", "weight": {"dtype": "fp8_e4m3"}}, True),
        ("w8a8", {}, False),
        ("gptq-v2", {"meta": {"offload_to_disk_path": "/scratch/fp8-or-gptq"}}, False),
    ],
)
def test_vllm_on_an_mi210_refuses_only_what_has_fp8(written, name, options, needs, monkeypatch):
    monkeypatch.setattr(rules, "installed", rules.Release)
    checkpoint, settings = describe(written(name, **options)), Settings(backend="vllm")
    with pytest.raises(StartupError, match="needs FP8") if needs else nullcontext():
        refuse_unsupported(settings, checkpoint, named("mi210"))


def test_an_fp8_cache_in_the_config_is_served_by_the_torch_backend(written):
    scheme = {"type": "float", "num_bits": 8}

    def with_scales(tensors):
        tensors |= {f"model.layers.0.self_attn.{name}_scale": torch.ones(1) for name in "kv"}

    folder = written("fp8-tensor", with_scales, kv_cache_scheme=scheme)
    assert plan_for(folder, "mi210").backend == "torch"
    assert "fixed scales for the KV cache are not used" in " ".join(plan_for(folder).notes)
    assert error(folder) < 1e-3


@pytest.mark.parametrize(
    ("name", "known_as"), [("w4a16", "compressed-tensors"), ("fp8-block", "fp8")]
)
def test_vllms_name_for_compressed_tensors_is_taken(written, name, known_as):
    asked = parse(["--quantization", "compressed-tensors"], {})[1].quantization
    assert plan_for(written(name), quantization=asked).quantization == known_as
    with pytest.raises(StartupError, match="already quantized as awq"):
        plan_for(written("awq"), quantization=asked)


def test_the_flag_lists_the_formats_that_can_be_made():
    """Settings lie below the formats, and cannot import them."""
    made = [name for name, format in FORMATS.items() if format.made_by]
    assert list(get_args(Quantization)) == made
