import codecs
import json
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.errors import StartupError
from ayaserver.settings import Settings
from tests.support.checkpoints import make_checkpoint
from tests.support.planning import AYA_8B, describe, write_config

INDEX = "model.safetensors.index.json"
UP = "model.layers.1.mlp.up_proj.weight"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123\n"


def opened(folder, **flags):
    return open_checkpoint(Settings(model_dir=str(folder), **flags))


def refusal(folder, **flags):
    with pytest.raises(StartupError) as caught:
        opened(folder, **flags)
    return str(caught.value)


def edit_tensors(path, changes):
    tensors = load_file(path) | changes
    save_file({name: t.clone() for name, t in tensors.items() if t is not None}, path)


@pytest.fixture
def single(tiny, tmp_path):
    return shutil.copytree(tiny(), tmp_path / "model")


@pytest.fixture(scope="module")
def shared_shards(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("sharded"), shard_size="3MB")


@pytest.fixture
def shard(shared_shards, tmp_path):
    """The second shard of a private copy."""
    return next(shutil.copytree(shared_shards, tmp_path / "model").glob("model-00002-*"))


@pytest.mark.parametrize("family", ["cohere", "cohere2", "llama", "granite"])
def test_what_transformers_saves_opens(tiny, family):
    checkpoint = opened(tiny(family))
    assert (checkpoint.family, checkpoint.unsupported) == (family, None)
    assert (checkpoint.dtype, checkpoint.quantization) == ("float32", "none")
    assert checkpoint.shards == (tiny(family) / "model.safetensors",)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"load_in_8bit": True}, "int8"),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, "nf4"),
        (
            {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
            "nf4",
        ),
    ],
)
def test_what_bitsandbytes_saves_opens_and_needs_its_scales(tiny, tmp_path, options, name):
    shutil.copy(tiny() / "tokenizer.json", tmp_path)
    AutoModelForCausalLM.from_pretrained(
        tiny(), quantization_config=BitsAndBytesConfig(**options), device_map="cpu"
    ).save_pretrained(tmp_path)
    checkpoint = opened(tmp_path)
    assert (checkpoint.quantization, checkpoint.unsupported) == (name, None)

    scales = f"{UP}.absmax" if name == "nf4" else UP.replace("weight", "SCB")
    edit_tensors(checkpoint.shards[0], {scales: None})
    assert f"lack tensors {scales}" in refusal(tmp_path)


def test_the_engine_can_plan_without_transformers_or_torch(tiny):
    script = (
        "import pickle, sys; import ayaserver.planning.remedies;"
        "print(pickle.load(sys.stdin.buffer).family, {'transformers', 'torch'} & set(sys.modules))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(opened(tiny()))
    )
    assert output.strip() == b"cohere set()"


def test_stop_tokens_come_from_both_configs(single):
    (single / "generation_config.json").write_text('{"eos_token_id": [7, 2]}')
    assert opened(single).eos_token_ids == (2, 7)


def test_the_headers_give_the_dtype_that_the_config_lacks(tmp_path):
    make_checkpoint(tmp_path, dtype=torch.bfloat16)
    assert opened(write_config(tmp_path, tmp_path, dtype=None)).dtype == "bfloat16"


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_named(shard, indexed):
    if not indexed:
        (shard.parent / INDEX).unlink()
    assert shard in opened(shard.parent).shards
    shard.unlink()
    assert f"shards: {shard.name}" in refusal(shard.parent)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: data + b"x", "too long"),
        (lambda data: LFS, "Git LFS pointer"),
        (lambda data: b"<html>Access denied</html>", "not a safetensors file"),
        (lambda data: bytes(len(data)), "not a safetensors file"),
        (lambda data: data.replace(b'"F32"', b'"F16"', 1), "not a safetensors file"),
    ],
)
def test_a_damaged_shard_is_named(shard, damage, cause):
    shard.write_bytes(damage(shard.read_bytes()))
    message = refusal(shard.parent)
    assert shard.name in message
    assert cause in message


def test_a_broken_link_is_named(shard):
    shard.unlink()
    shard.symlink_to("../../blobs/1234")
    assert f"{shard.name} is a broken link" in refusal(shard.parent)


def test_an_index_may_only_name_files_beside_it(shard):
    (shard.parent / INDEX).write_text(json.dumps({"weight_map": {UP: "../other.safetensors"}}))
    assert "weight_map" in refusal(shard.parent)


def test_another_familys_tensors_are_checked_against_its_index(shard):
    write_config(shard.parent, shard.parent, model_type="olmo2")
    assert "olmo2" in opened(shard.parent).unsupported
    assert "olmo2" in refusal(shard.parent, backend="torch")
    name = next(iter(load_file(shard)))
    edit_tensors(shard, {name: None})
    assert f"lack tensors {name}" in refusal(shard.parent)


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        (UP, None, "lack"),
        ("model.layers.2.mlp.up_proj.weight", torch.ones(1), "unexpected"),
        (UP, torch.ones(384, 448), "shape [384, 448], but config.json implies [448, 384]"),
        (UP, torch.ones(448, 384, dtype=torch.int8), "type I8"),
        ("lm_head.weight", torch.ones(3, 384), "shape"),
    ],
)
def test_tensors_must_be_those_of_the_config(single, name, tensor, cause):
    edit_tensors(single / "model.safetensors", {name: tensor})
    message = refusal(single)
    assert name in message
    assert cause in message


def test_redundant_tensors_are_tolerated(single):
    extra = {
        "lm_head.weight": torch.ones(300, 384),
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(32),
    }
    edit_tensors(single / "model.safetensors", extra)
    assert opened(single).unsupported is None


def test_only_safetensors_are_read_and_dummy_weights_need_none(single):
    (single / "model.safetensors").rename(single / "pytorch_model.bin")
    assert "pytorch_model.bin" in refusal(single)
    (single / "pytorch_model.bin").unlink()
    assert "no safetensors" in refusal(single)
    assert opened(single, load_format="dummy").shards == ()


def test_a_tokenizer_is_required(single):
    (single / "tokenizer.json").unlink()
    assert "tokenizer.json is missing" in refusal(single)


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
)
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: codecs.BOM_UTF8 + data, "starts with a byte-order mark"),
        (lambda data: data.decode().encode("utf-16"), "starts with a byte-order mark"),
        (lambda data: data.decode().encode("utf-16-le"), "is neither UTF-8"),
        (lambda data: '{"é": 1}'.encode("cp1252"), "is neither UTF-8"),
        (lambda data: data[:40], "is not valid JSON"),
        (lambda data: b"[]", "is not valid JSON"),
        (lambda data: LFS, "is a Git LFS pointer"),
    ],
)
def test_a_damaged_json_file_is_named(single, name, damage, cause):
    (single / name).write_bytes(damage((single / name).read_bytes()))
    assert f"/{name} {cause}" in refusal(single)


def test_planning_reads_a_config_as_windows_saves_it(tmp_path):
    text = (AYA_8B / "config.json").read_text().replace("\n", "\r\n")
    (tmp_path / "config.json").write_bytes(text.encode("utf-8-sig"))
    assert describe(tmp_path).architecture == describe(AYA_8B).architecture


def test_a_wrong_folder_is_explained(single):
    assert "does not exist" in refusal(single / "absent")
    assert "is a file" in refusal(single / "config.json")
    assert f"Did you mean --model_dir {single}?" in refusal(single.parent)


def test_an_adapter_alone_is_refused_by_name(single):
    (single / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    save_file({"lora_A.weight": torch.ones(1)}, single / "adapter_model.safetensors")
    for name in ("model.safetensors", "config.json"):
        (single / name).unlink()
        assert "holds a LoRA adapter" in refusal(single)


def test_an_mlx_checkpoint_is_refused_by_name(tmp_path):
    mlx = {"bits": 4, "group_size": 64}
    for keys in ({"quantization": mlx}, {"quantization": mlx, "quantization_config": mlx}):
        with pytest.raises(StartupError, match="MLX"):
            describe(write_config(tmp_path, **keys))


def test_what_the_torch_backend_lacks_is_refused_there_with_the_way_out(single):
    config = json.loads((single / "config.json").read_text()) | {"hidden_act": "gelu"}
    (single / "config.json").write_text(json.dumps(config))
    with pytest.raises(StartupError, match=r"does not implement .*gelu.*\. Use --backend vllm\.$"):
        open_checkpoint(Settings(model_dir=str(single), backend="torch"))
