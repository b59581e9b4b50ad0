"""Our quantization and bitsandbytes' own, in both directions."""

import os
import shutil
import sys

import pytest
import torch
from bitsandbytes import functional as bnb
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.commands import quantize as command
from ayaserver.contract import Sampling
from ayaserver.errors import StartupError
from ayaserver.formats import PACKED
from ayaserver.kernels.matmul.reference import dequantize
from ayaserver.kernels.suite import Kernels
from ayaserver.layers.linear import linear_class
from ayaserver.loading import reader, save
from ayaserver.loading.bitsandbytes import probe
from ayaserver.planning.memory import Footprint
from ayaserver.settings import Settings
from tests.support.checkpoints import make_checkpoint, make_tokenizer, reference_logprobs
from tests.support.engine import (
    DEVICE,
    errors_against,
    generate,
    make_engine,
    needs_gpu,
    random_prompt,
)
from tests.support.planning import describe, plan_for

JOB = random_prompt(80), Sampling(max_tokens=8, seed=0, logprobs=3, prompt_logprobs=3)
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
FORMATS = {
    "int8": {"load_in_8bit": True},
    "nf4": NF4,
    "double": NF4 | {"bnb_4bit_use_double_quant": True},
}


@pytest.fixture(autouse=True)
def many_slabs(monkeypatch):
    monkeypatch.setattr(reader, "SLAB_VALUES", 1)


def save_with_bitsandbytes(source, folder, kind, **options):
    config = BitsAndBytesConfig(**FORMATS[kind], **options)
    model = AutoModelForCausalLM.from_pretrained(
        source, quantization_config=config, device_map=DEVICE
    )
    model.save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


def their_logprobs(folder, result, dtype=torch.float32):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, device_map=DEVICE)
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False  # that path rounds to bfloat16
    with torch.no_grad():
        logits = model(torch.tensor([result.prompt + result.tokens], device=DEVICE)).logits[0]
    return logits.float().log_softmax(-1).cpu()


def their_nf4(weights, blocksize=64):
    # As one row: with AVX-512, bitsandbytes 0.50 can misread a block that spans two rows.
    packed, state = bnb.quantize_4bit(weights.view(1, -1), blocksize=blocksize, quant_type="nf4")
    return bnb.dequantize_4bit(packed, state).view(weights.shape)


def bytes_held(decoder):
    targets = {
        id(destination.target): destination.target for destination in decoder.destinations
    }.values()
    return sum(getattr(target, "matrix", target).nbytes for target in targets)


def quantize(source, output, quantization="nf4"):
    settings = Settings(model_dir=str(source), quantization=quantization, output_dir=str(output))
    assert command.run(settings) == 0
    return output


@pytest.mark.parametrize("shape", [(64, 192), (37, 200), (5, 6)])
@pytest.mark.parametrize("quantization", ["int8", "nf4"])
def test_same_values_as_bitsandbytes(quantization, shape):
    weights = torch.randn(shape, generator=torch.Generator().manual_seed(0)).half()
    weights[1] = 0
    if quantization == "nf4":
        expected = their_nf4(weights.float())
    else:
        codes, maxima, _ = bnb.int8_vectorwise_quant(weights.float())
        expected = codes * maxima[:, None] / 127
    format = PACKED[quantization]
    linear = linear_class(format)(format, shape, weights.dtype, weights.device, Kernels())
    linear.write(0, weights)
    torch.testing.assert_close(dequantize(linear.matrix, torch.float32), expected)


@pytest.mark.parametrize("sizes", [{}, {"intermediate_size": 200}], ids=["whole", "ragged"])
@pytest.mark.parametrize("kind", ["nf4", "double"])
def test_a_saved_nf4_checkpoint_matches_transformers(tmp_path, kind, sizes):
    source = make_checkpoint(tmp_path / "source", **sizes)
    folder = save_with_bitsandbytes(source, tmp_path / "saved", kind)
    (result,) = generate(make_engine(folder), JOB)
    assert errors_against(their_logprobs(folder, result), result).max() < 1e-3


@pytest.mark.parametrize("kind", ["int8", "double"])
def test_skipped_modules_load_and_are_planned_to_the_byte(tiny, tmp_path, kind):
    skipped = ["lm_head", "multi_modal_projector", "merger", "k_proj", "model.layers.1.mlp"]
    folder = save_with_bitsandbytes(tiny("llama"), tmp_path, kind, llm_int8_skip_modules=skipped)
    engine = make_engine(folder)
    (result,) = generate(engine, JOB)
    limit = 0.3 if kind == "int8" else 1e-3  # bitsandbytes' int8 also rounds the activations
    assert errors_against(their_logprobs(folder, result), result).max() < limit
    assert [len(layer.attention.qkv_proj.parts) for layer in engine.runner.decoder.layers] == [3, 3]

    held = bytes_held(engine.runner.decoder)
    assert plan_for(folder, dtype="float32").weights_bytes == held
    (folder / "model.safetensors").unlink()
    assert plan_for(folder, dtype="float32").weights_bytes == held


def test_the_tensors_say_whether_the_head_is_quantized(tiny, tmp_path):
    theirs = save_with_bitsandbytes(tiny("llama"), tmp_path / "a", "nf4", llm_int8_skip_modules=[])
    ours = quantize(tiny("llama"), tmp_path / "b")
    shutil.copy(theirs / "config.json", ours)
    for opened in (describe, lambda folder: open_checkpoint(Settings(model_dir=str(folder)))):
        assert "a quantized lm_head" in opened(theirs).unsupported
        assert opened(ours).unsupported is None


def test_int8_is_at_least_as_close_to_float32_as_bitsandbytes(tiny, tmp_path):
    folder = save_with_bitsandbytes(tiny("llama"), tmp_path, "int8")
    for engine in (make_engine(folder), make_engine(tiny("llama"), quantization="int8")):
        (result,) = generate(engine, JOB)
        exact = reference_logprobs(tiny("llama"), result.prompt + result.tokens)
        theirs = (their_logprobs(folder, result) - exact).square().mean()
        assert 0 < errors_against(exact, result).square().mean() <= theirs


@needs_gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [32, 128])
@pytest.mark.parametrize("quantization", PACKED)
def test_packed_matmuls_in_graphs_match_float32(tiny, quantization, rows, dtype, caplog):
    engine = make_engine(
        tiny(), quantization=quantization, dtype=dtype, max_num_batched_tokens=rows
    )
    assert engine.runner.model.recorder
    assert engine.runner.decoder.kernels[DEVICE].matmuls
    (result,) = generate(engine, JOB)
    exact = make_engine(tiny(), quantization=quantization, dtype=dtype, device_map="cpu")
    scoring = Sampling(max_tokens=0, prompt_logprobs=0)
    (expected,) = generate(exact, (result.prompt + result.tokens, scoring))
    pairs = zip(result.prompt_logprobs + result.logprobs, expected.prompt_logprobs, strict=True)
    worst = max(abs(ours.chosen - theirs.chosen) for ours, theirs in pairs)
    in_float8 = rows > 32 and engine.runner.decoder.kernels[DEVICE].multiplies_in_float8
    assert worst < (0.3 if in_float8 else 20 * torch.finfo(getattr(torch, dtype)).eps)
    assert "more slowly" not in caplog.text


def test_nf4_blocks_of_128_load(tiny, tmp_path):
    folder = quantize(tiny(), tmp_path / "out")
    original, (shard,) = load_file(tiny() / "model.safetensors"), folder.glob("*.safetensors")
    tensors, name = load_file(shard), "model.layers.0.mlp.down_proj.weight"
    packed, state = bnb.quantize_4bit(original[name], blocksize=128, quant_type="nf4")
    tensors |= {name: packed} | {f"{name}.{k}": v for k, v in state.as_dict(packed=True).items()}
    save_file(tensors, shard)
    loaded = dequantize(
        make_engine(folder).runner.decoder.layers[0].mlp.down_proj.parts[0].matrix, torch.float32
    )
    torch.testing.assert_close(loaded.cpu(), their_nf4(original[name], blocksize=128))


@pytest.mark.parametrize("family", ["cohere", "llama"])
@pytest.mark.parametrize("quantization", PACKED)
def test_quantize_writes_what_both_load(tiny, tmp_path, monkeypatch, quantization, family):
    monkeypatch.setattr(save, "SHARD_BYTES", 600_000)
    folder = quantize(tiny(family), tmp_path / "new" / "out", quantization)
    assert len(list(folder.glob("*.safetensors"))) > 1
    (saved,) = generate(make_engine(folder), JOB)
    (direct,) = generate(make_engine(tiny(family), quantization=quantization), JOB)
    assert saved.prompt_logprobs == direct.prompt_logprobs
    # With int8 and FP8, transformers also rounds the activations.
    limit = {"nf4": 1e-3, "int8": 0.3, "fp8": 0.8}[quantization]
    assert errors_against(their_logprobs(folder, saved), saved).max() < limit
    assert (folder / "chat_template.jinja").exists()


def test_the_parts_of_a_joined_matrix_may_differ_in_format(tiny, tmp_path):
    folder = quantize(tiny(), tmp_path / "mixed")
    original, (shard,) = load_file(tiny() / "model.safetensors"), folder.glob("*.safetensors")
    plain = ("model.layers.0.self_attn.k_proj.weight", "model.layers.1.mlp.up_proj.weight")
    tensors = {name: t for name, t in load_file(shard).items() if not name.startswith(plain)}
    save_file(tensors | {name: original[name] for name in plain}, shard)
    (folder / "model.safetensors.index.json").unlink()

    expanded = shutil.copytree(tiny(), tmp_path / "expanded")
    for name in original.keys() - set(plain):
        if "_proj" in name:
            original[name] = their_nf4(original[name])
    save_file(original, expanded / "model.safetensors")

    engine = make_engine(folder)
    (result,) = generate(engine, JOB)
    expected = reference_logprobs(expanded, result.prompt + result.tokens)
    assert errors_against(expected, result).max() < 1e-3
    decoder, saved = engine.runner.decoder, open_checkpoint(Settings(model_dir=str(folder))).formats
    assert [len(layer.attention.qkv_proj.parts) for layer in decoder.layers] == [3, 1]
    assert bytes_held(decoder) == Footprint(decoder.model, 4, "nf4", 4, saved).weights
    assert plan_for(folder, dtype="float32").weights_bytes == bytes_held(decoder)


def test_quantize_leaves_nothing_when_it_fails(tiny, tmp_path):
    source = shutil.copytree(tiny(), tmp_path / "source")
    tensors = load_file(source / "model.safetensors")
    tensors["model.norm.weight"][0] = torch.nan
    save_file(tensors, source / "model.safetensors")
    with pytest.raises(StartupError, match=r"model\.norm\.weight"):
        quantize(source, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_quantize_overwrites_nothing_and_does_not_quantize_twice(tiny, tmp_path):
    folder = quantize(tiny(), tmp_path / "out")
    with pytest.raises(StartupError, match="already holds something"):
        quantize(tiny(), folder, "int8")
    with pytest.raises(StartupError, match="already quantized"):
        quantize(folder, tmp_path / "again")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_probe_survives_a_library_that_exits(tmp_path, monkeypatch):
    assert probe(DEVICE) is None
    (tmp_path / "bitsandbytes.py").write_text("raise SystemExit('invalid device function')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    assert probe(DEVICE) == "invalid device function"


@pytest.mark.parametrize("dtype", ["auto", "float64"])
def test_quantize_takes_float32_for_a_dtype_that_nothing_computes_in(tiny, tmp_path, dtype):
    config = shutil.copytree(tiny(), tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace('"float32"', f'"{dtype}"'))
    settings = Settings(
        model_dir=str(config.parent), quantization="int8", output_dir=str(tmp_path / "out")
    )
    assert open_checkpoint(settings).dtype == dtype
    assert command.run(settings) == 0
    assert open_checkpoint(Settings(model_dir=settings.output_dir)).dtype == "float32"
