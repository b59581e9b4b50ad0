import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.commands import quantize
from ayaserver.contract import Sampling
from ayaserver.errors import StartupError
from ayaserver.loading.scan import scan_checkpoint
from ayaserver.planning.memory import Footprint
from ayaserver.settings import Settings
from tests.support.checkpoints import make_checkpoint
from tests.support.engine import generate, make_engine

NAME = "model.layers.1.mlp.up_proj.weight"


def changed(source, folder, name, change):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    tensors = load_file(folder / "model.safetensors")
    change(tensors[name])
    save_file(tensors, folder / "model.safetensors")
    return folder


def assert_both_backends_refuse(folder, pattern, quantization="none"):
    with pytest.raises(StartupError, match=pattern):
        make_engine(folder, dtype="float16", quantization=quantization)
    with pytest.raises(StartupError, match=pattern):
        scan_checkpoint(open_checkpoint(Settings(model_dir=str(folder))), "float16")


@pytest.mark.parametrize("quantization", ["none", "int8", "nf4"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weight: weight[-1, -1].fill_(torch.nan), "NaN.*download it again"),
        (lambda weight: weight[0, 5].fill_(-torch.inf), "infinite.*download it again"),
        (lambda weight: weight[7, 5].fill_(7e4), "overflows float16. Use --dtype bfloat16"),
        (torch.Tensor.zero_, "all zeros"),
    ],
)
def test_a_bad_tensor_is_named_with_its_file(tiny, tmp_path, change, message, quantization):
    folder = changed(tiny(), tmp_path, NAME, change)
    pattern = f"{NAME} in .*model.safetensors.*{message}"
    assert_both_backends_refuse(folder, pattern, quantization)


def test_finite_weights_that_overflow_when_run_fail_the_start(tiny, tmp_path):
    folder = changed(tiny(), tmp_path, "model.norm.weight", lambda weight: weight.fill_(6e4))
    with pytest.raises(StartupError, match=r"test run failed.*--dtype bfloat16"):
        make_engine(folder, dtype="float16")


@pytest.mark.parametrize("quantization", ["none", "int8", "nf4"])
def test_dummy_weights_need_no_shards_and_take_the_planned_bytes(tmp_path, quantization):
    make_checkpoint(tmp_path, "llama", intermediate_size=200)
    (tmp_path / "model.safetensors").unlink()
    engine = make_engine(tmp_path, load_format="dummy", quantization=quantization)
    (result,) = generate(engine, ([1], Sampling(max_tokens=5)))
    assert len(result.tokens) == 5
    decoder = engine.runner.decoder
    targets = {
        id(destination.target): destination.target for destination in decoder.destinations
    }.values()
    held = sum(getattr(target, "matrix", target).nbytes for target in targets)
    assert held == Footprint(decoder.model, 4, quantization, 4).weights


def test_quantized_codes_that_were_never_written_are_noticed(tiny, tmp_path):
    output = tmp_path / "int8"
    quantize.run(Settings(model_dir=str(tiny()), quantization="int8", output_dir=str(output)))
    (shard,) = output.glob("*.safetensors")
    tensors = load_file(shard)
    tensors[NAME].zero_()  # its scales lie earlier in the file, and survive
    save_file(tensors, shard)
    assert_both_backends_refuse(output, f"{NAME}.*all zeros")


def test_a_tied_model_may_have_a_copy_as_its_head_but_no_other(tiny, tmp_path):
    shard = shutil.copytree(tiny(), tmp_path / "model") / "model.safetensors"
    tensors = load_file(tiny() / shard.name)
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file(tensors, shard)
    make_engine(shard.parent)
    tensors["lm_head.weight"][-1] += 1
    save_file(tensors, shard)
    assert_both_backends_refuse(shard.parent, "differs from the embeddings.*tie_word_embeddings")
