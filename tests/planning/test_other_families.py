"""Plans for models whose layout or format only vLLM knows."""

import json
from dataclasses import replace

import pytest
from safetensors.torch import load_file

from ayaserver.commands import plan as command
from ayaserver.hardware.cards import named
from ayaserver.planning.report import require_fit
from ayaserver.settings import Settings
from ayaserver.units import GIB
from tests.support.checkpoints import make_checkpoint
from tests.support.planning import plan_for, write_config

QWEN3_14B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 40,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "torch_dtype": "bfloat16",
}
LFS = b"version https://git-lfs.github.com/spec/v1\n"


def printed(capsys, folder, gpu="mi300x-cpx"):
    status = command.run(Settings(model_dir=str(folder), gpu=gpu, json=True))
    plan = json.loads(capsys.readouterr().out)
    return status, plan["fits"], plan["weights_bytes"]


def test_27_gib_do_not_fit_in_24(tmp_path, capsys):
    write_config(tmp_path, None, **QWEN3_14B)
    (tmp_path / "model.safetensors").write_bytes(LFS)
    assert printed(capsys, tmp_path) == (1, False, 2 * 14_768_307_200)
    assert printed(capsys, tmp_path, "mi210") == (0, True, 2 * 14_768_307_200)
    plan = plan_for(tmp_path, "mi300x-cpx")
    assert ("--quantization", "nf4") in [remedy.flags for remedy in plan.remedies]


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("olmo2", {}),
        ("phi3", {}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2}),
        ("gemma2", {"head_dim": 64}),  # with windows that are longer than the context
    ],
)
def test_the_config_alone_gives_the_size_of_the_tensors(tmp_path, family, keys):
    shard = make_checkpoint(tmp_path, family, **keys) / "model.safetensors"
    size = sum(tensor.nbytes for tensor in load_file(shard).values())
    shard.unlink()
    plan = plan_for(tmp_path)
    assert (plan.partial, plan.weights_bytes) == (True, size)
    assert plan.devices[0].kv_cache_bytes == 512 * 2 * 2 * 2 * 64 * 4


@pytest.mark.parametrize(
    "keys",
    [
        {"model_type": "homemade"},
        {"model_type": "olmo2", "hidden_size": "wide"},
        {"quantization_config": {"quant_method": "homemade"}},
    ],
)
def test_an_unknown_size_is_reported_as_unknown_and_still_tried(tmp_path, capsys, keys):
    assert printed(capsys, write_config(tmp_path, **keys)) == (3, None, None)
    require_fit(plan_for(tmp_path))


def test_the_files_that_would_be_loaded_give_the_size(tmp_path):
    write_config(tmp_path, model_type="homemade")
    for name in ("model.safetensors", "consolidated.safetensors"):
        with (tmp_path / name).open("wb") as sparse:
            sparse.truncate(2 * GIB)
    plan = plan_for(tmp_path, (replace(named("mi210").gpus[0], total_bytes=2 * GIB),) * 2)
    assert (plan.fits, plan.weights_bytes) == (False, 2 * GIB)
    assert plan.remedies[0].flags == ("--tensor_parallel_size", "2")


def test_a_family_that_also_reads_images_is_sized(tmp_path, capsys):
    vision = {"model_type": "siglip_vision_model", "num_hidden_layers": 2}
    config = {"model_type": "aya_vision", "text_config": QWEN3_14B, "vision_config": vision}
    (tmp_path / "config.json").write_text(json.dumps(config))
    status, fits, size = printed(capsys, tmp_path)
    assert (status, fits) == (1, False)
    assert 26 * GIB < size < 30 * GIB


def test_a_sliding_layer_counts_its_window_and_a_step(tmp_path, capsys):
    keys = {"num_hidden_layers": 48, "num_key_value_heads": 8, "sliding_window": 1024}
    gemma = QWEN3_14B | keys | {"model_type": "gemma3_text", "max_position_embeddings": 131072}
    plan = plan_for(write_config(tmp_path, None, **gemma), max_num_batched_tokens=2048)
    assert plan.devices[0].kv_cache_bytes == (8 * 131072 + 40 * 3072) * 2 * 8 * 128 * 2
    assert plan.verdict is True


def test_an_unknown_kv_cache_is_no_fit(tmp_path, capsys):
    keys = {"model_type": "deepseek_v3", "num_hidden_layers": 1, "vocab_size": 300}
    status, fits, size = printed(capsys, write_config(tmp_path, None, **keys))
    assert (status, fits) == (3, None) and size
    assert "KV cache is not known" in plan_for(tmp_path).notes[-1]
