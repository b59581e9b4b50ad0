"""What is refused of an adapter, and the flags that name one."""

import asyncio
import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from ayaserver.backends.child import ChildBackend
from ayaserver.backends.choose import choose_backend
from ayaserver.backends.vllm import VllmBackend
from ayaserver.backends.vllm.adapters import lora_flags
from ayaserver.checkpoint.adapter_keys import with_usual_keys
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.contract import Sampling
from ayaserver.errors import StartupError
from ayaserver.settings import Settings, parse
from tests.support.adapters import make_adapter
from tests.support.checkpoints import CHAT_TEMPLATE, make_checkpoint
from tests.support.engine import generate, make_engine
from tests.support.simulated_gpu import SMALL

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("base"), **SMALL)


@pytest.fixture(scope="module")
def sound(base, tmp_path_factory):
    return make_adapter(base, tmp_path_factory.mktemp("lora") / "sound")


@pytest.fixture
def adapter(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "adapter")


def opened(base, adapter, **options):
    settings = Settings(model_dir=str(base), lora_modules=(("a", str(adapter)),))
    return open_checkpoint(settings, **options)


def edit(adapter, **keys):
    text = json.dumps(json.loads((adapter / CONFIG).read_bytes()) | keys)
    (adapter / CONFIG).write_text(text, encoding="utf-8-sig")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"target_modules": ["embed_tokens", "q_proj"]}, "trained embeddings"),
        ({"init_lora_weights": "pissa"}, "pissa"),
    ],
)
def test_a_variant_from_peft_is_refused_by_name(base, tmp_path, options, named):
    with pytest.raises(StartupError, match=f"{named}.*merge_and_unload"):
        opened(base, make_adapter(base, tmp_path / "variant", **options))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"bias": "all"}, "biases"),
        ({"r": 4}, "has rank 8, not 4"),
        ({"r": "8"}, "r must be"),
        ({"lora_alpha": None}, "lora_alpha must be"),
        ({"rank_pattern": {"(": 2}}, "rank_pattern must be"),
        ({"base_model_name_or_path": "meta-llama/Meta-Llama-3-8B"}, "another model.*Meta-Llama"),
    ],
)
def test_a_wrong_config_is_refused_by_name(base, adapter, keys, named):
    edit(adapter, **keys)
    with pytest.raises(StartupError, match=named):
        opened(base, adapter)


@pytest.mark.parametrize(
    ("sizes", "named"),
    [
        ({"intermediate_size": 64}, "has shape"),
        ({"num_hidden_layers": 1}, "has no model.layers.1"),
        ({"num_hidden_layers": 3}, "it has 2 layers"),
    ],
)
def test_an_adapter_for_another_model(adapter, tmp_path, sizes, named):
    edit(adapter, target_modules=["q_proj", "up_proj"])
    with pytest.raises(StartupError, match=f"for another model.*{named}"):
        opened(make_checkpoint(tmp_path / "other", **SMALL | sizes), adapter)


def test_damaged_files_are_named_and_plan_needs_only_the_config(base, adapter):
    edit(adapter, base_model_name_or_path="CohereLabs/aya-expanse-8b")
    whole = opened(base, adapter).adapters[0]
    (adapter / WEIGHTS).write_bytes((adapter / WEIGHTS).read_bytes()[:-1])
    with pytest.raises(StartupError, match=f"{WEIGHTS} is truncated"):
        opened(base, adapter)
    (adapter / WEIGHTS).rename(adapter / "adapter_model.bin")
    with pytest.raises(StartupError, match="pickle"):
        opened(base, adapter)
    (adapter / "adapter_model.bin").unlink()  # as when it comes from the Hub
    with pytest.raises(StartupError, match="pickle"):
        opened(base, adapter)
    planned = opened(base, adapter, need_weights=False).adapters[0]
    assert {update[:4] for update in planned.updates} == {update[:4] for update in whole.updates}
    with pytest.raises(StartupError, match=f"Did you mean {adapter}"):
        opened(base, adapter.parent)
    with pytest.raises(StartupError, match="does not exist"):
        opened(base, adapter / "absent")


@pytest.mark.parametrize(
    "words",
    [
        ["--lora_modules", "a=/x y", "org/b=/z"],
        ["--lora_modules=a=/x y org/b=/z"],
        ["--lora-modules", '{"name": "a", "path": "/x y", "base_model_name": "m"}', "org/b=/z"],
    ],
)
def test_spellings(words):
    assert parse(words, {})[1].lora_modules == (("a", "/x y"), ("org/b", "/z"))


@pytest.mark.parametrize(
    ("values", "named"),
    [(["/x"], "NAME=PATH"), (["a=/x", "a=/y"], "repeated"), (["model=/x"], "is the model's")],
)
def test_bad_values(values, named):
    with pytest.raises(StartupError, match=named):
        parse(["--lora_modules", *values], {})


def test_vllms_flags_for_lora_work_on_both_backends(base, sound):
    checkpoint, room = opened(base, sound), ["--enable-lora", "--max-lora-rank", "64"]
    assert choose_backend(parse([*room, "--lora-modules", "a=/x"], {})[1], checkpoint)[0] == "torch"
    assert parse(["--backend=vllm", *room], {})[1].vllm_args == tuple(room)
    with pytest.raises(StartupError, match="--enable-lora needs --lora_modules"):
        choose_backend(parse(room, {})[1], checkpoint)


def test_what_vllm_would_get_wrong(base, adapter):
    edit(adapter, alpha_pattern={"q_proj": 3})
    shutil.copytree(base, adapter, dirs_exist_ok=True)
    checkpoint = open_checkpoint(Settings(model_dir=str(adapter)))
    with pytest.raises(StartupError, match="alpha_pattern"):
        lora_flags(checkpoint)


def test_vllm_sees_the_weights_without_the_adapter_until_it_is_stopped(base, adapter, monkeypatch):
    shutil.copytree(base, adapter, dirs_exist_ok=True)
    settings = Settings(model_dir=str(adapter))
    backend = VllmBackend(settings, open_checkpoint(settings))

    async def folder_for_the_child(self):
        return self._checkpoint.folder

    monkeypatch.setattr(ChildBackend, "start", folder_for_the_child)
    links = asyncio.run(backend.start())
    assert [path.name for path in links.glob("*.safetensors")] == ["model.safetensors"]
    asyncio.run(backend.stop())
    assert not links.exists() and (adapter / "model.safetensors").exists()


def test_a_refused_adapter_beside_the_weights_says_how_to_do_without(base, adapter):
    edit(adapter, use_dora=True)
    shutil.copytree(base, adapter, dirs_exist_ok=True)
    with pytest.raises(StartupError, match=f"DoRA.*folder without {CONFIG} and {WEIGHTS}"):
        open_checkpoint(Settings(model_dir=str(adapter)))


def test_an_adapters_own_chat_template_is_read_in_transformers_order(base, adapter):
    def template():
        return opened(base, adapter).adapters[0].chat_template

    assert template() is None
    named = {"chat_template": [{"name": "default", "template": "old"}]}
    (adapter / "tokenizer_config.json").write_text(json.dumps(named))
    assert template() == {"default": "old"}
    (adapter / "chat_template.jinja").write_text(CHAT_TEMPLATE, "utf-8-sig", newline="\r\n")
    assert template() == CHAT_TEMPLATE
    (adapter / "additional_chat_templates").mkdir()
    (adapter / "additional_chat_templates/rag.jinja").write_text("rag")
    assert template() == {"default": CHAT_TEMPLATE, "rag": "rag"}


def test_an_adapters_fingerprint_follows_its_weights_and_its_scale(base, sound, adapter, tmp_path):
    def of(folder):
        return opened(base, folder).adapters[0].fingerprint

    edit(adapter, base_model_name_or_path="/moved")
    assert of(adapter) == of(sound) != of(make_adapter(base, tmp_path / "other", seed=1))
    edit(adapter, lora_alpha=3)
    assert of(adapter) != of(sound)


@pytest.mark.parametrize(
    ("usual", "saved"),
    [
        ("base_model.", "_orig_mod.base_model."),
        ("model.model.", "model._orig_mod.model."),
        (".weight", ".default.weight"),
    ],
)
def test_keys_that_a_trainer_extended_load(base, sound, adapter, tmp_path, usual, saved):
    def logprobs(folder):
        engine = make_engine(base, lora_modules=(("a", str(folder)),))
        job = [1, 7, 9], Sampling(max_tokens=0, prompt_logprobs=0, adapter="a")
        return generate(engine, job)[0].prompt_logprobs

    tensors = load_file(sound / WEIGHTS)
    extended = {name.replace(usual, saved): tensor for name, tensor in tensors.items()}
    save_file(extended, adapter / WEIGHTS)
    assert logprobs(adapter) == logprobs(sound)
    for_vllm = with_usual_keys(opened(base, adapter).adapters[0], tmp_path / "copy").folder
    copied = load_file(for_vllm / WEIGHTS)
    assert copied.keys() == tensors.keys() and all(copied[n].equal(tensors[n]) for n in tensors)
    save_file(extended | {n: tensor.clone() for n, tensor in tensors.items()}, adapter / WEIGHTS)
    with pytest.raises(StartupError, match="more than one adapter"):
        opened(base, adapter)
