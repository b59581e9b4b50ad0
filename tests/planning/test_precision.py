"""An MI200 reads the smallest float16 values as zero."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.commands import quantize
from ayaserver.settings import Settings
from tests.support.checkpoints import make_checkpoint
from tests.support.planning import plan_for


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("half"), dtype=torch.float16)


@pytest.mark.parametrize("format", ["none", "int8", "nf4", "fp8"])
@pytest.mark.parametrize(("sigma", "dtype"), [(3e-4, "bfloat16"), (5e-3, "float16")])
def test_auto_takes_bfloat16_where_float16_would_lose_weights(half, tmp_path, format, sigma, dtype):
    folder = shutil.copytree(half, tmp_path / "model")
    tensors = load_file(half / "model.safetensors")
    tensors["model.layers.1.self_attn.v_proj.weight"].normal_(0, sigma)
    save_file(tensors, folder / "model.safetensors")
    if format != "none":
        output = tmp_path / format
        quantize.run(Settings(model_dir=str(folder), quantization=format, output_dir=str(output)))
        folder = output
    is_lost = dtype == "bfloat16"
    assert (open_checkpoint(Settings(model_dir=str(folder))).denormal_share > 0.005) == is_lost
    assert plan_for(folder, "mi210").dtype == dtype
    assert plan_for(folder, "mi300x").dtype == "float16"
    assert bool(plan_for(folder, "mi210", dtype="float16").warnings) == is_lost
    if format == "none":
        assert plan_for(folder, "mi210", backend="vllm").dtype == dtype


def test_weights_are_sampled_only_for_a_card_that_would_lose_some(half, monkeypatch):
    monkeypatch.delattr("ayaserver.checkpoint.checkpoint.denormal_share")
    assert plan_for(half, "mi300x").fits and plan_for(half, "mi210", dtype="bfloat16").fits
    with pytest.raises(NameError):
        plan_for(half, "mi210")
