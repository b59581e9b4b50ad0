"""Adapters in the engine, against transformers on the weights that PEFT merged."""

import shutil
from dataclasses import replace

import pytest
import torch
from msgspec.structs import replace as changed

from ayaserver.__main__ import main
from ayaserver.contract import Sampling
from ayaserver.errors import StartupError
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.checking.compare import check_kernel
from ayaserver.kernels.lora import reference as lora_reference
from ayaserver.kernels.suite import Kernels
from ayaserver.planning.memory import Footprint
from tests.support.adapters import make_adapter, merged
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.engine import (
    DEVICE,
    errors_against,
    generate,
    make_engine,
    needs_gpu,
    random_prompt,
)
from tests.support.simulated_gpu import SMALL

SCORED = Sampling(max_tokens=6, seed=1, logprobs=3, prompt_logprobs=3)
KINDS = {
    "whole": {},
    "few": {"target_modules": ["q_proj", "v_proj", "up_proj"], "layers_to_transform": [1], "r": 3},
    "varied": {
        "use_rslora": True,
        "lora_alpha": 4,
        "rank_pattern": {"k_proj": 20, r"0\.mlp\.down_proj": 2},
        "alpha_pattern": {"gate_proj": 9},
    },
}
NAMES = ["whole", "", "few", "varied"]


class Served:
    def __init__(self, root, family):
        self.base = make_checkpoint(root / "base", family, **SMALL)
        self.adapters = {
            name: make_adapter(self.base, root / name, seed, **options)
            for seed, (name, options) in enumerate(KINDS.items())
        }

    def engine(self, **options):
        modules = tuple((name, str(folder)) for name, folder in self.adapters.items())
        return make_engine(self.base, lora_modules=modules, **options)

    def errors(self, name, result):
        folder = merged(self.adapters[name]) if name else self.base
        return errors_against(reference_logprobs(folder, result.prompt + result.tokens), result)

    def assert_exact(self, results):
        for name, result in zip(NAMES, results, strict=True):
            assert self.errors(name, result).max() < 1e-3


@pytest.fixture(scope="module")
def cohere(tmp_path_factory):
    return Served(tmp_path_factory.mktemp("lora"), "cohere")


def jobs(prompt, sampling=SCORED):
    return [(prompt, changed(sampling, adapter=name)) for name in NAMES]


def test_adapters_share_a_batch_and_survive_preemption(cohere):
    engine = cohere.engine(kv_cache_tokens=256, max_model_len=256, max_num_batched_tokens=90)
    sampling = changed(SCORED, max_tokens=12, frequency_penalty=1)
    results = generate(engine, *jobs(random_prompt(60), sampling))
    cohere.assert_exact(results)
    assert engine.scheduler.counts.preemptions
    assert cohere.errors("", results[2]).max() > 0.1  # even the least of them matters


def test_with_biases(tmp_path):
    served = Served(tmp_path, "qwen2")
    served.assert_exact(generate(served.engine(), *jobs(random_prompt(20))))


def test_a_prefix_is_reused_only_by_its_own_adapter(cohere):
    engine, sampling = cohere.engine(), changed(SCORED, prompt_logprobs=None, max_tokens=1)
    for cached in (0, 64):
        results = [generate(engine, job)[0] for job in jobs(random_prompt(70), sampling)]
        assert [result.cached_tokens for result in results] == [cached] * 4
        cohere.assert_exact(results)


def test_in_steps_of_trees(cohere):
    engine = cohere.engine(speculation="4")
    sampling = Sampling(max_tokens=12, temperature=0, logprobs=2)
    cohere.assert_exact(generate(engine, *jobs([5, 6, 7] * 4, sampling)))
    assert engine.scheduler.counts.draft_tokens


def test_through_the_kernels_and_graphs(cohere):
    engine = cohere.engine(simulated_gpu=True)
    assert engine.runner.model.recorder
    assert engine.runner.decoder.kernels[DEVICE].lora is not lora_reference.lora
    cohere.assert_exact(generate(engine, *jobs(random_prompt(2), changed(SCORED, max_tokens=2))))


def test_over_quantized_weights_and_counted_by_the_plan(cohere):
    engine = cohere.engine(quantization="int8")
    for name, result in zip(NAMES, generate(engine, *jobs(random_prompt(20))), strict=True):
        assert cohere.errors(name, result).mean() < 0.03
    decoder = engine.runner.decoder
    rooms = [p.lora for layer in decoder.layers for p in layer.projections.values() if p.lora]
    held = sum(room.shrinks.nbytes + room.expands.nbytes for room in rooms)
    sizes = Footprint(decoder.model, 4, "int8", 4 * decoder.model.head_dim)
    assert replace(sizes, lora_pool=decoder.lora_pool).weights - sizes.weights == held


def test_one_beside_the_weights_is_the_model_also_after_quantize(cohere, tmp_path):
    folder, saved = shutil.copytree(cohere.base, tmp_path / "both"), tmp_path / "saved"
    shutil.copytree(cohere.adapters["whole"], folder, dirs_exist_ok=True)
    job = random_prompt(20), SCORED
    assert cohere.errors("whole", generate(make_engine(folder), job)[0]).max() < 1e-3
    flags = f"--model_dir={folder}", f"--output_dir={saved}", "--quantization=int8"
    assert not main(["quantize", *flags, "--dtype=float32"])
    assert cohere.errors("whole", generate(make_engine(saved), job)[0]).mean() < 0.03


def test_nan_in_an_adapter_is_refused_by_name(cohere, tmp_path):
    folder = shutil.copytree(cohere.adapters["few"], tmp_path / "nan")
    path = folder / "adapter_model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"\xff" * 4)
    with pytest.raises(StartupError, match=r"lora_B.weight in .*nan.* holds NaN"):
        make_engine(cohere.base, lora_modules=(("nan", str(folder)),))


@pytest.mark.parametrize("adapters", [1, 3, 40])
def test_every_token_is_in_one_segment_of_its_own_adapter(adapters):
    generator = torch.Generator().manual_seed(0)
    for rows in (1, 2, 16, 17, 18, 49, 300):
        owners = torch.randint(-1, adapters, (rows,), generator=generator).tolist()
        for case in (owners, [min(row, adapters) - 1 for row in range(rows)]):
            groups = lora_reference.segments_of(case, adapters).tolist()
            found = sorted((row, g[16]) for g in groups for row in g[:16] if row >= 0)
            assert found == list(enumerate(case))


def test_the_kernels_at_a_higher_rank():
    check_kernel("lora", Kernels.triton(["lora"]), Cases(device=torch.device(DEVICE), lora_rank=48))


@needs_gpu
def test_split_between_cpu_and_gpu(cohere):
    engine = cohere.engine(device_map='{"": 0, "model.layers.1": "cpu"}')
    cohere.assert_exact(generate(engine, *jobs(random_prompt(70))))
