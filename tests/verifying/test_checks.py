"""The parts of `verify` that run inside the engine, for each family, precision and device."""

import json
import shutil

import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.hardware.cards import named
from ayaserver.units import GIB
from ayaserver.verifying import peaks, plain, repeating
from ayaserver.verifying.accuracy import Served, judge
from ayaserver.verifying.questions import PlainLogprobs
from tests.support.adapters import make_adapter
from tests.support.checkpoints import FAMILIES, make_checkpoint, make_tokenizer, reference_logprobs
from tests.support.engine import generate, make_engine, random_prompt
from tests.support.simulated_gpu import SMALL
from tests.support.written import WRITTEN


@torch.inference_mode()
def plain_path(engine, sequences, kv_cache_dtype="auto"):
    return plain.plain_logprobs(engine.runner.decoder, sequences, kv_cache_dtype, lambda: None)


def accuracy(engine, length=60, new=12, kv_cache_dtype="auto"):
    sampling = Sampling(max_tokens=new, seed=0, temperature=1e4, logprobs=0, prompt_logprobs=0)
    (result,) = generate(engine, (random_prompt(length), sampling))
    served = [
        Served("prompt", 0, 0, [each.chosen for each in result.prompt_logprobs]),
        Served("decoding", 0, length - 1, [each.chosen for each in result.logprobs]),
    ]
    return judge(served, plain_path(engine, [result.prompt + result.tokens], kv_cache_dtype))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_plain_path_is_transformers_with_no_kernel(tiny, family, monkeypatch):
    monkeypatch.setattr(plain, "SLAB_ROWS", 100)
    monkeypatch.setattr(plain, "QUERIES_TOGETHER", 32)
    engine, sequences = make_engine(tiny(family)), [random_prompt(90), random_prompt(5, seed=1)]
    for kernels in engine.runner.decoder.kernels.values():
        vars(kernels).update({name: None for name, each in vars(kernels).items() if callable(each)})
    for ids, found in zip(sequences, plain_path(engine, sequences).exact, strict=True):
        expected = reference_logprobs(tiny(family), ids)[range(len(ids) - 1), ids[1:]]
        assert found == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"dtype": "float16"}, 1.01),
        ({"dtype": "float16", "quantization": "nf4"}, 1.01),
        ({"dtype": "bfloat16", "quantization": "int8"}, 1.08),
        ({"kv_cache_dtype": "int8"}, 1.08),
        ({"kv_cache_dtype": "fp8"}, 1.3),
    ],
)
def test_rounding_passes_and_a_little_more_fails(tiny, options, error):
    # A graph would replay the kernel that it captured, and not the wrong one.
    engine = make_engine(tiny(), enforce_eager=True, **options)
    cache = options.get("kv_cache_dtype", "auto")
    assert accuracy(engine, kv_cache_dtype=cache).ok
    for kernels in engine.runner.decoder.kernels.values():
        kernels.attention = lambda *each, right=kernels.attention: right(*each) * error
    assert not accuracy(engine, kv_cache_dtype=cache).ok


@pytest.mark.parametrize("name", sorted(path.name for path in WRITTEN.iterdir()))
def test_the_plain_path_reads_each_saved_format_as_its_writer_does(tmp_path, name):
    make_tokenizer().save_pretrained(folder := shutil.copytree(WRITTEN / name, tmp_path / name))
    expected = json.loads((folder / "logprobs.json").read_text())
    (found,) = plain_path(make_engine(folder), [expected["prompt"]]).exact
    assert found == pytest.approx(expected["logprobs"], abs=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_adapter_beside_the_weights_passes(tiny, tmp_path, dtype):
    folder = make_adapter(tiny(), shutil.copytree(tiny(), tmp_path / "model"))
    other = ("other", str(make_adapter(tiny(), tmp_path / "other", seed=1)))
    assert accuracy(make_engine(folder, dtype=dtype, lora_modules=(other,))).ok


def test_fp8_activations_widen_the_tolerance(tiny):
    from ayaserver.kernels.matmul.reference import float8_matmul

    engine = make_engine(tiny(), dtype="float16", quantization="fp8")
    for kernels in engine.runner.decoder.kernels.values():
        kernels.float8_matmul = float8_matmul
    assert accuracy(engine).ok


def test_one_wrong_position_or_nan_fails():
    logprobs = PlainLogprobs([[-1.0] * 500], [[-1.01] * 500])
    assert judge([Served("prompt", 0, 0, [-1.01] * 500)], logprobs).ok
    for wrong in (-1.5, float("nan")):
        assert not judge([Served("prompt", 0, 0, [-1.01] * 499 + [wrong])], logprobs).ok


def test_the_gpus_path_is_accurate_and_repeats_with_graphs_and_trees(tmp_path, monkeypatch):
    monkeypatch.setattr(repeating, "GPU_RUNS", 2)
    monkeypatch.setattr(repeating, "PLAIN_SEQUENCES", (2,))
    monkeypatch.setattr(repeating, "TREE_SEQUENCES", (1,))
    folder = make_checkpoint(tmp_path, dtype=torch.float16, **SMALL | {"num_hidden_layers": 1})
    options = {"dtype": "float16", "quantization": "int8", "speculation": "2"}
    engine = make_engine(folder, simulated_gpu=True, **options)
    assert accuracy(engine, length=6, new=3).ok
    assert engine.overlap and engine.runner.model.recorder

    drafts = engine.scheduler.counts.drafts
    found = repeating.repeat_steps(engine, random_prompt(6), lambda: None)
    assert (found.varying, engine.busy) == ([], False)
    assert found.runs >= 2 * found.steps > 0 and engine.scheduler.counts.drafts > drafts


def test_a_cards_peak_has_the_drivers_share_and_not_torchs_spare_blocks(monkeypatch):
    card = {"free": 10 * GIB}
    fakes = {
        "synchronize": lambda device: None,
        "reset_peak_memory_stats": lambda device: None,
        "empty_cache": lambda: card.update(free=14 * GIB),
        "mem_get_info": lambda device: (card["free"], 64 * GIB),
        "max_memory_allocated": lambda device: 51 * GIB,
        "memory_allocated": lambda device: 49 * GIB,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(peaks, "detect", lambda: named("mi210"))
    watch = peaks.Peaks()
    watch.watch(["cuda:0"])
    assert watch.read() == {"cuda:0": 52 * GIB}
