import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from ayaserver.checkpoint import fingerprint
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.settings import Settings
from tests.support.checkpoints import make_checkpoint
from tests.support.planning import write_config

STORED = Path(__file__).parents[1] / "releases/0.2.0/int8"


def of(folder, **flags):
    return open_checkpoint(Settings(model_dir=str(folder), **flags)).fingerprint


@pytest.fixture
def sampled(monkeypatch):
    """As small a share of each tensor as a real model's."""
    monkeypatch.setattr(fingerprint, "SAMPLED_BYTES", 8192)


def test_a_copy_in_other_shards_has_the_same(tiny, tmp_path, sampled):
    assert of(make_checkpoint(tmp_path, shard_size="1MB")) == of(tiny())


def test_training_any_one_tensor_or_editing_the_config_gives_another(tiny, tmp_path, sampled):
    shard = shutil.copytree(tiny(), tmp_path / "copy") / "model.safetensors"
    tensors, seen = load_file(tiny() / shard.name), [of(tiny()), of(tiny(), load_format="dummy")]
    for name, tensor in tensors.items():
        save_file(tensors | {name: tensor * 1.001}, shard)
        seen.append(of(shard.parent))
    seen.append(of(write_config(shard.parent, shard.parent, logit_scale=0.5)))
    assert len(set(seen)) == len(seen)


def test_another_template_tokenizer_or_end_token_gives_another(tiny, tmp_path):
    folder, seen = shutil.copytree(tiny(), tmp_path / "copy"), [of(tiny())]
    (folder / "additional_chat_templates").mkdir()
    for name, text in {
        "chat_template.jinja": "{{ messages }}",
        "additional_chat_templates/rag.jinja": "{{ documents }}",
        "tokenizer_config.json": '{"add_bos_token": false}',
        "tokenizer.json": '{"model": {}}',
        "generation_config.json": '{"eos_token_id": 17}',
    }.items():
        (folder / name).write_text(text)
        seen.append(of(folder))
    assert len(set(seen)) == len(seen)


def test_the_method_stays_since_batch_results_hold_fingerprints(monkeypatch):
    assert (fingerprint.SAMPLED_BYTES, of(STORED)) == (2**25, "ac4691a4c1aca5a3")
    monkeypatch.setattr(fingerprint, "SAMPLED_BYTES", 8192)
    assert of(STORED) == "b8001557934e18b6"
