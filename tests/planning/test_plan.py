import logging
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from ayaserver.errors import StartupError
from ayaserver.formats import FORMATS
from ayaserver.hardware.cards import Gpu, named
from ayaserver.hardware.host import Host
from ayaserver.planning.report import log_plan, require_fit
from ayaserver.settings import parse
from ayaserver.sizes import KV_BLOCK_TOKENS
from ayaserver.units import GIB, MIB
from tests.support.planning import AYA_8B, AYA_32B, AYA_35B, HOST, plan_for, write_config

(MI210,) = named("mi210").gpus
H100 = Gpu(name="H100", target="sm_90", total_bytes=81000 * MIB, free_bytes=80400 * MIB)
V100 = Gpu(name="V100", target="sm_70", total_bytes=32 * GIB, free_bytes=32 * GIB)


def names(plan):
    return [device.name for device in plan.devices]


@pytest.mark.parametrize(
    ("folder", "exact", "int8", "nf4"),
    [(AYA_8B, 16_056_066_048, 8.46, 5.61), (AYA_32B, 64_592_953_344, 32.04, 19.73)],
)
def test_ayas_weights(folder, exact, int8, nf4):
    assert plan_for(folder).weights_bytes == exact
    assert round(plan_for(folder, quantization="int8").weights_bytes / GIB, 2) == int8
    assert round(plan_for(folder, quantization="nf4").weights_bytes / GIB, 2) == nf4


@pytest.mark.parametrize("family", ["cohere", "cohere2", "llama", "granite"])
def test_weights_are_those_on_disk(tiny, family):
    tensors = load_file(tiny(family) / "model.safetensors").values()
    assert plan_for(tiny(family)).weights_bytes == sum(tensor.nbytes for tensor in tensors)


def test_quantized_rows_are_padded_and_odd_widths_need_more_scales():
    assert FORMATS["int8"].memory_bytes((10, 160), 2) == 10 * 192 + 10 * 4
    assert FORMATS["nf4"].memory_bytes((10, 160), 2) == 10 * 96 + 10 * 6 * 4


def test_32b_fits_an_mi210_when_quantized_and_is_never_quantized_or_offloaded_unasked():
    assert plan_for(AYA_32B, quantization="int8").kv_cache_tokens > 120_000
    assert plan_for(AYA_32B, quantization="nf4").kv_cache_tokens > 200_000
    plan = plan_for(AYA_32B)
    assert (plan.fits, plan.quantization, names(plan)) == (False, "none", ["cuda:0"])
    with pytest.raises(StartupError, match=r"(?s)needs \d\.\d\d GiB more.*int8.*nf4.*With 2 such"):
        require_fit(plan)


def test_32b_fits_an_h100_at_16_bits():
    assert plan_for(AYA_32B, (H100,), gpu_memory_utilization=0.95, kv_cache_tokens=70_000).fits


def test_the_missing_bytes_are_exactly_what_is_missing():
    def plan(extra):
        return plan_for(AYA_32B, (replace(MI210, total_bytes=99 * GIB, free_bytes=GIB + extra),))

    missing = plan(0).missing_bytes
    assert plan(missing).kv_cache_tokens == 8192
    with pytest.raises(StartupError, match="Other processes hold the rest"):
        require_fit(plan(missing - 1))


@pytest.mark.parametrize(
    ("folder", "gpus", "flags", "used"),
    [
        (AYA_8B, "4xmi210", {}, 1),
        (AYA_32B, "4xmi210", {}, 2),
        (AYA_32B, "4xmi210", {"quantization": "int8"}, 1),
        (AYA_32B, "4xmi210", {"kv_cache_tokens": 400_000}, 3),
        (AYA_35B, "4xmi210", {}, 3),
        (AYA_35B, "2xmi210", {}, 2),
        (AYA_8B, "3xmi300x-cpx", {}, 2),
        (AYA_8B, "3xmi300x-cpx", {"max_num_seqs": 2}, 1),
        (AYA_32B, (H100, H100), {}, 1),
    ],
)
def test_auto_takes_the_fewest_cards_for_eight_contexts(folder, gpus, flags, used):
    plan = plan_for(folder, gpus, **flags)
    assert plan.fits
    assert names(plan) == [f"cuda:{index}" for index in range(used)]


def test_auto_balances_by_room_and_avoids_busy_cards():
    layers = [device.layers for device in plan_for(AYA_32B, "2xmi210").devices]
    assert layers == [19, 21]  # the first card also holds the embedding
    small, large = plan_for(AYA_32B, "mi100,mi210").devices
    assert small.layers < large.layers / 2
    busy = replace(MI210, free_bytes=0)
    assert names(plan_for(AYA_8B, (busy, MI210))) == ["cuda:1"]
    assert names(plan_for(AYA_35B, (busy, MI210, MI210))) == ["cuda:1", "cuda:2"]


def test_steps_shrink_when_memory_is_tight_unless_they_were_chosen():
    assert plan_for(AYA_8B).max_num_batched_tokens == 8192
    tight = plan_for(AYA_32B, gpu_memory_utilization=1.0)
    assert tight.fits
    assert tight.max_num_batched_tokens in (512, 2048)
    assert "Memory is tight" in tight.notes[0]
    assert not plan_for(AYA_32B, gpu_memory_utilization=1.0, max_num_batched_tokens=16384).fits


def test_kv_cache_tokens_are_honoured_and_bound_the_context():
    assert plan_for(AYA_8B, kv_cache_tokens=10_000).kv_cache_tokens == 10_048
    assert plan_for(AYA_8B, max_num_seqs=3, max_model_len=100).kv_cache_tokens == 3 * 128
    short = plan_for(AYA_8B, kv_cache_tokens=1000)
    assert (short.kv_cache_tokens, short.max_model_len) == (1024, 1024)
    assert "from 8192 to 1024" in short.notes[0]


def test_a_cpu_keeps_its_cache_modest_and_within_free_memory(tiny):
    plan = plan_for(tiny(), (), max_num_seqs=4096)
    assert plan.devices[0].kv_cache_bytes == pytest.approx(GIB, rel=0.01)
    assert plan_for(AYA_8B, ()).max_num_batched_tokens == 512
    assert plan_for(AYA_35B, ()).kv_cache_tokens == 8192
    with pytest.raises(StartupError, match="ayaserver doctor"):
        require_fit(plan_for(AYA_8B, (), Host(total_bytes=8 * GIB, free_bytes=7 * GIB)))


@pytest.mark.parametrize(
    ("saved", "gpus", "native", "expected"),
    [
        ("float16", (MI210,), (), "float16"),
        ("bfloat16", (MI210,), (), "bfloat16"),
        ("float32", (MI210,), (), "float32"),
        ("bfloat16", (V100,), (), "float16"),
        ("bfloat16", (), (), "float32"),
        ("bfloat16", (), ("bfloat16",), "bfloat16"),
        ("float16", (), ("bfloat16",), "float32"),
        (None, (MI210,), (), "bfloat16"),
    ],
)
def test_dtype_follows_the_checkpoint_or_says_why_not(tmp_path, saved, gpus, native, expected):
    host = replace(HOST, dtypes=("float32", *native))
    plan = plan_for(write_config(tmp_path, torch_dtype=saved), gpus, host)
    assert plan.dtype == expected
    assert any(f"{expected} is used" in note for note in plan.notes) == (expected != saved)


@pytest.mark.parametrize(
    ("gpus", "flags", "cause"),
    [
        ("mi210", {"max_model_len": 8193}, "context of 8192"),
        ("mi210", {"max_model_len": 2048, "kv_cache_tokens": 1000}, "cannot hold one context"),
        ((V100,), {"dtype": "bfloat16"}, "cannot compute in bfloat16"),
        ("mi210", {"backend": "torch", "kv_cache_dtype": "fp8_e5m2"}, "--backend vllm"),
        ("mi210", {"backend": "vllm", "device_map": "cpu"}, "takes no --device_map"),
        ("mi210", {"tensor_parallel_size": 2}, "needs 2 GPUs"),
        ("3xmi210", {"tensor_parallel_size": 3}, "does not divide"),
        ((), {"pipeline_parallel_size": 33}, "32 layers"),
    ],
)
def test_contradictions_are_refused(gpus, flags, cause):
    with pytest.raises(StartupError, match=cause):
        plan_for(AYA_8B, gpus, **flags)


def test_a_quantized_checkpoint_keeps_its_format(tmp_path):
    write_config(tmp_path, quantization_config={"load_in_8bit": True})
    assert plan_for(tmp_path).weights_bytes == plan_for(AYA_8B, quantization="int8").weights_bytes
    with pytest.raises(StartupError, match="already quantized as int8"):
        plan_for(tmp_path, quantization="nf4")


def test_only_tensor_parallelism_raises_the_estimated_speed():
    one = plan_for(AYA_32B).decode_tokens_per_second
    assert one == pytest.approx(1.6e12 / 64_592_953_344)
    assert plan_for(AYA_32B, "2xmi210").decode_tokens_per_second == pytest.approx(one)
    sliced = plan_for(AYA_32B, "2xmi210", tensor_parallel_size=2)
    assert sliced.decode_tokens_per_second == pytest.approx(2 * one, rel=1e-4)
    assert [device.kv_bytes_per_token for device in sliced.devices] == [80 * 1024] * 2
    assert plan_for(AYA_8B, ()).decode_tokens_per_second is None


def test_vllms_stages_nodes_and_formats(tmp_path):
    staged = plan_for(AYA_32B, "3xmi210", pipeline_parallel_size=3)
    assert [device.layers for device in staged.devices] == [13, 14, 13]
    nodes = plan_for(AYA_32B, pipeline_parallel_size=2, vllm_args=("--nnodes=2",))
    assert (nodes.fits, names(nodes)) == (True, ["cuda:0", "remote:1"])
    assert names(plan_for(AYA_8B, (), tensor_parallel_size=2)) == ["cpu"]
    fp8 = plan_for(AYA_32B, "mi300x", backend="vllm", quantization="fp8", kv_cache_dtype="fp8")
    assert (round(fp8.weights_bytes / GIB), fp8.devices[0].kv_bytes_per_token) == (32, 80 * 1024)
    awq = plan_for(write_config(tmp_path, AYA_32B, quantization_config={"quant_method": "awq"}))
    assert (awq.backend, awq.quantization, round(awq.weights_bytes / GIB)) == ("vllm", "awq", 19)


def test_remedies_offer_only_what_vllm_accepts(tmp_path):
    def offered(folder, gpus, **flags):
        remedies = plan_for(folder, gpus, backend="vllm", **flags).remedies
        return {word for remedy in remedies for word in remedy.flags}

    assert offered(AYA_32B, "mi210") & {"int8", "fp8", "nf4"} == {"nf4"}
    assert "nf4" not in offered(AYA_32B, "mi210", load_format="dummy")
    assert "fp8" in offered(AYA_8B, "mi300x-cpx", kv_cache_tokens=80_000)
    write_config(tmp_path, AYA_32B, quantization_config={"load_in_8bit": True})
    assert offered(tmp_path, "2xmi100") == {"--pipeline_parallel_size", "2"}


def test_the_log_tells_the_plan_and_the_cost_of_the_cpu(caplog):
    with caplog.at_level(logging.INFO, "ayaserver"):
        log_plan(plan_for(AYA_8B, device_map='{"": 0, "model.layers.0": "cpu"}'))
    warning, summary, *devices = caplog.records
    assert warning.levelname == "WARNING"
    assert summary.fields["weights_bytes"] == 16_056_066_048
    assert [record.fields["layers"] for record in devices] == [31, 1]


@settings(max_examples=150)
@given(
    folder=st.sampled_from([AYA_8B, AYA_32B, AYA_35B]),
    tied=st.booleans(),
    free=st.lists(st.integers(0, 64), max_size=4),
    flags=st.fixed_dictionaries(
        {},
        optional={
            "backend": st.just("vllm"),
            "dtype": st.just("float32"),
            "quantization": st.sampled_from(["int8", "nf4"]),
            "gpu_memory_utilization": st.sampled_from([0.3, 0.8, 1.0]),
            "max_model_len": st.integers(1, 8192),
            "kv_cache_tokens": st.integers(8192, 500_000),
            "max_num_seqs": st.integers(1, 4096),
            "max_num_batched_tokens": st.integers(1, 40_000),
        },
    ),
)
def test_a_plan_adds_up_and_every_remedy_works(tmp_path_factory, folder, tied, free, flags):
    assume((flags.get("backend"), flags.get("quantization")) != ("vllm", "int8"))  # refused
    folder = write_config(tmp_path_factory.mktemp("plan"), folder, tie_word_embeddings=tied)
    gpus = tuple(replace(MI210, free_bytes=gib * GIB) for gib in free)
    plan = plan_for(folder, gpus, **flags)

    assert sum(device.weights_bytes for device in plan.devices) == plan.weights_bytes
    assert set(plan.device_map.values()) == set(names(plan))
    assert ("cpu" in names(plan)) == (not gpus)
    assert not tied or plan.device_map["lm_head"] == plan.device_map["model.embed_tokens"]
    if plan.fits:
        assert plan.kv_cache_tokens >= plan.max_model_len
        assert plan.kv_cache_tokens % KV_BLOCK_TOKENS == 0
        assert all(device.planned_bytes <= device.total_bytes for device in plan.devices)
    for remedy in plan.remedies:
        _, typed = parse(["plan", *remedy.flags], {})
        changes = {flag[2:]: getattr(typed, flag[2:]) for flag in remedy.flags[::2]}
        again = plan_for(folder, gpus, **flags | changes)
        assert (again.fits, again.kv_cache_tokens) == (True, remedy.kv_cache_tokens)


def test_a_context_beyond_the_configs_must_be_allowed():
    with pytest.raises(StartupError, match="--allow_long_max_model_len"):
        plan_for(AYA_32B, "mi300x", max_model_len=131072)
    plan = plan_for(AYA_32B, "mi300x", max_model_len=131072, allow_long_max_model_len=True)
    assert (plan.fits, plan.max_model_len) == (True, 131072)
    assert "states 8192" in plan.warnings[0]
