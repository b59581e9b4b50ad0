import json

import pytest
from accelerate import infer_auto_device_map, init_empty_weights
from transformers import AutoConfig, AutoModelForCausalLM

from ayaserver.errors import StartupError
from tests.support.planning import AYA_8B, AYA_32B, plan_for, write_config

SPLIT = {"": 0, "model.layers": "cuda:1", "model.layers.1": "CPU"}
YAML = '# by hand\r\n"": 0\r\nmodel.layers: cuda:1\r\nmodel.layers.1: CPU\r\n'


def placed(device_map, folder=AYA_8B):
    spec = device_map if isinstance(device_map, str) else json.dumps(device_map)
    return plan_for(folder, "2xmi210", device_map=spec)


def accelerates_map(folder, **options):
    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    model.tie_weights()
    memory = {0: "20GiB", 1: "21GiB", "cpu": "200GiB"}
    return infer_auto_device_map(model, max_memory=memory, dtype="float16", **options)


@pytest.mark.parametrize("family", ["cohere", "llama"])
def test_accelerates_maps_are_followed(tmp_path, family):
    write_config(tmp_path, AYA_32B, model_type=family, tie_word_embeddings=family == "cohere")
    theirs = accelerates_map(tmp_path, no_split_module_classes=[f"{family.title()}DecoderLayer"])
    assert set(theirs.values()) == {0, 1, "cpu"}
    names = {0: "cuda:0", 1: "cuda:1", "cpu": "cpu"}
    expected = {
        module: names[device] for module, device in theirs.items() if "rotary" not in module
    }
    assert placed(theirs, tmp_path).device_map == expected


def test_accelerates_maps_of_single_tensors_work_unless_a_layer_is_split():
    whole = {"no_split_module_classes": ["CohereDecoderLayer"]}
    fine = accelerates_map(AYA_32B, clean_result=False, **whole)
    assert placed(fine, AYA_32B) == placed(accelerates_map(AYA_32B, **whole), AYA_32B)
    with pytest.raises(StartupError, match=r"splits model\.layers\.\d+ over cuda:0 and cuda:1"):
        placed(accelerates_map(AYA_32B), AYA_32B)


def test_the_longest_key_wins_and_memory_follows_the_layers():
    plan = placed(SPLIT)
    assert plan.device_map["model.layers.1"] == "cpu"
    assert plan.device_map["model.layers.10"] == "cuda:1"
    assert plan.device_map["lm_head"] == "cuda:0"
    assert {d.name: d.layers for d in plan.devices} == {"cuda:0": 0, "cuda:1": 31, "cpu": 1}
    assert [d.kv_bytes_per_token for d in plan.devices] == [0, 31 * 4096, 4096]
    assert sum(d.weights_bytes for d in plan.devices) == plan.weights_bytes
    assert not any(d.graphs_bytes for d in plan.devices)
    assert "1 of 35 modules on the CPU" in plan.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [json.dumps(SPLIT, indent="\t"), YAML])
def test_files_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "map").write_bytes(text.encode(encoding))
    assert placed(str(tmp_path / "map")) == placed(SPLIT)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (tmp_path / "map").write_bytes(f"# café\n{YAML}".encode(encoding))
    with pytest.raises(StartupError, match="map is neither UTF-8"):
        placed(str(tmp_path / "map"))


@pytest.mark.parametrize(
    ("spec", "device"), [("cpu", "cpu"), ("CUDA:1", "cuda:1"), ("1", "cuda:1"), ("cuda", "cuda:0")]
)
def test_a_bare_device_takes_everything(spec, device):
    assert set(placed(spec).device_map.values()) == {device}


def test_a_tied_head_follows_the_embedding():
    assert placed({"model": 0, "model.embed_tokens": 1}).device_map["lm_head"] == "cuda:1"


@pytest.mark.parametrize(
    ("device_map", "cause"),
    [
        ({"model.layers": 0, "lm_head": 0}, "no device for model.norm."),
        ({}, "no device for model.embed_tokens, model.layers.0"),
        ({"model.layers.0.mlp": 0}, "model.layers.0.self_attn.q_proj.weight"),
        ({"": 0, "model.layers.32": 1}, "unknown module 'model.layers.32'"),
        ({"": 0, "model.layer": 1}, "Did you mean 'model.layers'?"),
        ({"": 2}, "unknown device 2. The devices here: cuda:0, cuda:1, cpu"),
        ({"": -1}, "unknown device -1"),
        ({"": "tpu"}, "unknown device 'tpu'"),
        ({"": 0, "model.layers.3": "disk"}, "'model.layers.3' on disk"),
        ({"model": 0, "lm_head": 1}, "tied"),
        ({"": 0, "model.layers.3.mlp": 1}, "splits model.layers.3"),
        ({"": True}, "must map modules to devices"),
        ({"model": {"layers": 0}}, "must map modules to devices"),
        ("[0, 1]", "must map modules to devices"),
        ('{"": 0, "": 1}', "twice"),
        ('{"": 0', "neither JSON nor YAML"),
        ("balanced", "no strategy 'balanced'"),
        ("missing.yaml", "is not auto, a device"),
    ],
)
def test_a_bad_map_is_refused_by_name(device_map, cause):
    with pytest.raises(StartupError) as caught:
        placed(device_map)
    assert cause in str(caught.value)
