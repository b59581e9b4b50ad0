"""What a broken download leaves is refused, by our loader and by the scan before vLLM's."""

import random
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.commands import quantize
from ayaserver.errors import StartupError
from ayaserver.loading.reader import Reader
from ayaserver.loading.scan import scan_checkpoint
from ayaserver.loading.zeros import require_content
from ayaserver.settings import Settings
from ayaserver.units import MIB
from tests.support.adapters import make_adapter
from tests.support.checkpoints import make_checkpoint
from tests.support.engine import make_engine

UP, DOWN = (f"model.layers.0.mlp.{name}_proj" for name in ("up", "down"))
TABLE, ROW_BYTES = "model.embed_tokens.weight", 384 * 4
SIZES = {"num_hidden_layers": 1, "intermediate_size": 6144, "vocab_size": 2048}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("wide"), **SIZES)


def zeroed(source, folder, name, start=0, length=2**40):
    (shard,) = shutil.copytree(source, folder).glob("*.safetensors")
    (original,) = source.glob("*.safetensors")
    tensors = load_file(original)
    tensors[name].flatten().view(torch.uint8)[start : start + length] = 0
    save_file(tensors, shard)
    return folder


def scan(folder, **flags):
    scan_checkpoint(open_checkpoint(Settings(model_dir=str(folder), **flags)), "float32")


def quantized(source, folder, format):
    quantize.run(Settings(model_dir=str(source), quantization=format, output_dir=str(folder)))
    return folder


def assert_refused_unless_trusted(folder, name, **flags):
    for load in (make_engine, scan):
        with pytest.raises(StartupError, match=f"{name} in .*zeros.*--trust_checkpoint"):
            load(folder, **flags)
        load(folder, trust_checkpoint=True, **flags)


def test_the_limit_is_exact_wherever_the_zeros_lie(tmp_path):
    chance, name = random.Random(0), f"{UP}.weight"
    for number, start in enumerate([0, 2 * MIB, *(chance.randrange(2 * MIB) for _ in range(20))]):
        data = torch.ones(3 * MIB, dtype=torch.uint8)
        data[start + 1 : start + MIB] = 0
        save_file({name: data}, short := tmp_path / f"short{number}")
        require_content(Reader([short]), name)
        data[start] = 0
        save_file({name: data}, full := tmp_path / f"full{number}")
        with pytest.raises(StartupError, match="1 MiB"):
            require_content(Reader([full]), name)


@pytest.mark.parametrize("name", [f"{UP}.weight", f"{DOWN}.weight", TABLE])
def test_a_lost_mib_is_refused_by_name(wide, tmp_path, name):
    folder = zeroed(wide, tmp_path / "model", name, 700_000, MIB)
    assert_refused_unless_trusted(folder, name)
    with pytest.raises(StartupError, match=name):
        quantized(folder, tmp_path / "int8", "int8")


@pytest.mark.parametrize(
    ("name", "span"),
    [
        (TABLE, (300 * ROW_BYTES,)),
        (TABLE, (10 * ROW_BYTES, 900 * ROW_BYTES)),
        (f"{DOWN}.weight", ()),
    ],
)
def test_spare_rows_and_an_empty_output_matrix_are_sound(wide, tmp_path, caplog, name, span):
    make_engine(folder := zeroed(wide, tmp_path / "model", name, *span))
    scan(folder)
    assert "zeros" not in caplog.text


@pytest.mark.parametrize(
    ("format", "scales"), [("int8", "SCB"), ("nf4", "weight.absmax"), ("fp8", "weight_scale")]
)
def test_lost_codes_or_scales_are_told_from_an_empty_matrix(wide, tmp_path, format, scales):
    empty = zeroed(wide, tmp_path / "empty", f"{DOWN}.weight")
    scan(quantized(empty, tmp_path / "sound", format))
    source = quantized(wide, tmp_path / format, format)
    name = f"{UP}.weight"
    assert_refused_unless_trusted(zeroed(source, tmp_path / "hole", name, 999, MIB), name)
    for name, start in ((f"{DOWN}.weight", 0), (f"{DOWN}.{scales}", 0), (f"{UP}.{scales}", 64)):
        with pytest.raises(StartupError, match=f"{name} in .*zeros"):
            scan(zeroed(source, tmp_path / name, name, start))


def test_a_family_that_only_vllm_serves_is_scanned_too(tmp_path):
    source = make_checkpoint(tmp_path / "gemma", "gemma2", **SIZES)
    scan(zeroed(source, tmp_path / "sound", "model.norm.weight"))
    with pytest.raises(StartupError, match=f"{UP}.weight in .*1 MiB"):
        scan(zeroed(source, tmp_path / "hole", f"{UP}.weight", 999, MIB))


def test_an_adapter_may_lack_only_whole_output_matrices(wide, tmp_path):
    source = make_adapter(wide, tmp_path / "adapter", r=64)
    a, b = (f"base_model.model.{UP}.lora_{letter}.weight" for letter in "AB")
    scan(wide, lora_modules=(("a", str(zeroed(source, tmp_path / "sound", b))),))
    for name, span in ((a, ()), (b, (999, MIB))):
        adapter = zeroed(source, tmp_path / name, name, *span)
        assert_refused_unless_trusted(wide, name, lora_modules=(("a", str(adapter)),))
