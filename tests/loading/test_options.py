"""Where quantizers keep their options, and which of those are refused."""

import json
import shutil

import pytest

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.errors import StartupError
from ayaserver.settings import Settings
from tests.support.checkpoints import make_tokenizer
from tests.support.planning import AYA_8B, describe, plan_for, write_config
from tests.support.written import WRITTEN, error

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
FP8 = {"quant_method": "fp8", "format": "float8_e4m3fn", "weight_scale_method": "row"}


def modelopt(algorithm):
    options = {"quant_algo": algorithm, "kv_cache_quant_algo": "FP8", "exclude_modules": ["lm_*"]}
    return {"producer": {"name": "modelopt", "version": "0.33.0"}, "quantization": options}


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("gptq-ordered", "quantize_config.json"),
        ("awq", "quant_config.json"),
        ("w4a16", "compression_config"),
        ("fp8-tensor", "hf_quant_config.json"),
    ],
)
def test_options_in_a_place_of_their_own_are_read(tmp_path, name, place):
    folder = shutil.copytree(WRITTEN / name, tmp_path / name)
    make_tokenizer().save_pretrained(folder)
    size = plan_for(folder).weights_bytes
    options = json.loads((folder / "config.json").read_text())["quantization_config"]
    del options["quant_method"]
    write_config(folder, folder, quantization_config=None)
    with pytest.raises(StartupError, match="no quantization_config"):
        open_checkpoint(Settings(model_dir=str(folder)))
    if place.endswith(".json"):
        (folder / place).write_text(json.dumps(modelopt("FP8") if "hf_" in place else options))
    else:
        write_config(folder, folder, **{place: options})
    assert error(folder) < 1e-3
    (folder / "model.safetensors").unlink()
    assert plan_for(folder).weights_bytes == size


def test_modelopts_other_formats_go_to_vllm_and_are_not_sized_as_16_bits(tmp_path):
    (write_config(tmp_path) / "hf_quant_config.json").write_text(json.dumps(modelopt("NVFP4")))
    plan = plan_for(tmp_path, "mi355x")
    assert (plan.backend, plan.quantization, plan.verdict) == ("vllm", "modelopt", None)


def test_a_file_left_beside_unquantized_weights_does_not_count(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "model")
    (folder / "quantize_config.json").write_text(json.dumps(GPTQ))
    assert not open_checkpoint(Settings(model_dir=str(folder))).is_quantized


@pytest.mark.parametrize("backend", ["auto", "vllm"])
@pytest.mark.parametrize(
    ("options", "field", "can_be_trusted"),
    [
        (FP8 | {"weight_scale_semantics": "inverse"}, "weight_scale_semantics", False),
        (GPTQ | {"rotation": "hadamard"}, "rotation", False),
        (GPTQ | {"bits": 8, "rotation_config": {"size": 32}}, "rotation_config", True),
        (GPTQ | {"dynamic": {"+:.*up_proj": {"novel": 1}}}, "novel", True),
        ({"load_in_8bit": True, "novel": True}, "novel", True),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"a": {"targets": ["Linear"], "weights": {"novel": "on"}}},
            },
            "novel",
            True,
        ),
    ],
)
def test_a_field_that_nothing_follows_is_refused(tmp_path, backend, options, field, can_be_trusted):
    write_config(tmp_path, quantization_config=options)
    with pytest.raises(StartupError, match=f"config has {field} ") as refusal:
        describe(tmp_path, backend=backend)
    assert ("--trust_checkpoint" in str(refusal.value)) == can_be_trusted
    if can_be_trusted:
        assert describe(tmp_path, backend=backend, trust_checkpoint=True).is_quantized
    else:
        with pytest.raises(StartupError, match="would be wrong"):
            describe(tmp_path, backend=backend, trust_checkpoint=True)


@pytest.mark.parametrize(
    "options",
    [
        GPTQ | {"rotation": None, "novel": False, "meta": {"gptaq": True}, "pack_dtype": "int32"},
        GPTQ | {"batch_size": 1, "cache_block_outputs": True, "exllama_config": {"version": 1}},
        GPTQ | {"damp_percent": 0.01, "true_sequential": True, "model_file_base_name": "model"},
        GPTQ | {"act_bits": 16, "act_dynamic": True, "amp": True, "iters": 1000, "minmax_lr": 0.1},
        FP8 | {"weight_scale_semantics": "multiplier"},
        {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic"},
        {"_load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "llm_int8_threshold": 6.0},
    ],
)
def test_what_published_checkpoints_record_is_accepted(tmp_path, options):
    assert not describe(write_config(tmp_path, AYA_8B, quantization_config=options)).unsupported
