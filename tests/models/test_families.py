"""Our reading of config.json, against the model that transformers builds from the same file."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ayaserver.errors import StartupError
from ayaserver.models.weights import weights_by_module
from tests.support.planning import AYA_8B, AYA_32B, AYA_35B, describe, write_config

SMALL = {"hidden_size": 384, "num_attention_heads": 6, "num_hidden_layers": 5}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
TRAINED = "original_max_position_embeddings"
SPELLINGS = [
    {"rope_theta": 12345, "rope_scaling": None, "num_key_value_heads": 2},
    {"rope_theta": 5.0, "rope_parameters": {"rope_type": "default", "rope_theta": 777.0}},
    {"rope_scaling": {"type": "linear", "factor": 2.5}, "tie_word_embeddings": False},
    {"rope_scaling": {"rope_type": "llama3", TRAINED: 256, **LLAMA3}, "rope_theta": 5e5},
    {"rope_parameters": {"rope_type": "llama3", **LLAMA3}, "tie_word_embeddings": True},
    {"rope_scaling": {"type": "yarn", "factor": 4.0, TRAINED: 512}, "head_dim": 32},
    {"rope_parameters": {"rope_type": "yarn", "factor": None, TRAINED: 512, "truncate": False}},
    {"rope_scaling": {"type": "yarn", "factor": 3.0, "attention_factor": 1.3, "beta_fast": 8}},
    {"rope_scaling": {"type": "yarn", "factor": 3.0, "mscale": 1.0, "mscale_all_dim": 0.7}},
    {"rope_scaling": {"type": "yarn", "factor": 4.0, TRAINED: 512}, TRAINED: 128},
]
OWN_KEYS = [
    ("cohere", {"logit_scale": 0.3, "layer_norm_eps": 1e-3}),
    ("cohere2", {"sliding_window": 9, "sliding_window_pattern": 2}),
    ("cohere2", {"layer_types": ["full_attention"] * 2 + ["sliding_attention"] * 3}),
    ("llama", {"rms_norm_eps": 1e-3, "sliding_window": 9, "attention_multiplier": 5.0}),
    ("granite", {"attention_multiplier": 0.1, "embedding_multiplier": 12, "logits_scaling": 8}),
    ("granite", {"residual_multiplier": 0.22}),
    ("cohere", {"use_qk_norm": True, "attention_bias": True, "mlp_bias": True}),
    ("cohere2", {"use_qk_norm": True, "attention_bias": True}),
    ("llama", {"attention_bias": True, "mlp_bias": True}),
    ("granite", {"mlp_bias": True}),
    ("mistral", {"sliding_window": None, "attention_bias": True, "num_key_value_heads": 2}),
    ("qwen2", {"use_sliding_window": True, "max_window_layers": 2, "num_key_value_heads": None}),
    ("qwen2", {"use_sliding_window": True, "max_window_layers": 0, "num_key_value_heads": 3}),
    ("qwen3", {"attention_bias": True, "max_window_layers": 2, "num_key_value_heads": 1}),
]


def assert_agrees(folder):
    checkpoint = describe(folder)
    ours, config = checkpoint.architecture, AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        theirs = AutoModelForCausalLM.from_config(config)
    body, layer = theirs.model, theirs.model.layers[0]
    rope = type(body.rotary_emb)(config)

    assert ours.rope_frequencies == pytest.approx(rope.inv_freq.tolist(), rel=2e-6)
    assert ours.rope_scale == pytest.approx(rope.attention_scaling)
    shapes = {name: tuple(weight.shape) for name, weight in layer.named_parameters()}
    listed = weights_by_module(ours)["model.layers.0"]
    assert shapes == {w.name.removeprefix("model.layers.0."): w.shape for w in listed}
    assert (ours.vocab_size, ours.hidden_size) == body.embed_tokens.weight.shape
    assert ours.tied_embeddings == (theirs.lm_head.weight is body.embed_tokens.weight)
    assert ours.head_dim == layer.self_attn.head_dim
    assert ours.max_positions == checkpoint.max_positions == config.max_position_embeddings
    assert checkpoint.eos_token_ids == ((config.eos_token_id,) if config.eos_token_id else ())
    assert ours.norm_eps == body.norm.variance_epsilon
    assert ours.attention_scale == layer.self_attn.scaling
    assert ours.embedding_scale == getattr(body, "embedding_multiplier", 1)
    assert ours.residual_scale == getattr(layer, "residual_multiplier", 1)
    divisor = getattr(config, "logits_scaling", 1)
    assert ours.logit_scale == getattr(theirs, "logit_scale", 1 / divisor)
    everywhere = config.sliding_window if ours.family == "mistral" else None
    windows = tuple(getattr(each.self_attn, "sliding_window", everywhere) for each in body.layers)
    assert ours.windows == windows
    assert ours.rope_layers == tuple(ours.family != "cohere2" or bool(w) for w in windows)


@pytest.mark.parametrize("family", ["cohere", "cohere2", "llama", "granite"])
@pytest.mark.parametrize("keys", [{}, *(SMALL | keys for keys in SPELLINGS)])
def test_defaults_and_spellings(tmp_path, family, keys):
    assert_agrees(write_config(tmp_path, None, model_type=family, **keys))


@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3"])
def test_defaults(tmp_path, family):
    assert_agrees(write_config(tmp_path, None, model_type=family))


@pytest.mark.parametrize(("family", "keys"), OWN_KEYS)
def test_each_familys_own_keys(tmp_path, family, keys):
    assert_agrees(write_config(tmp_path, None, model_type=family, **SMALL, **keys))


@pytest.mark.parametrize("folder", [AYA_8B, AYA_32B, AYA_35B])
def test_aya(folder):
    assert_agrees(folder)


def bitsandbytes(**options):
    return {"quantization_config": {"quant_method": "bitsandbytes", **options}}


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model_type": "olmo2"}, "olmo2"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 9}}}, "rope_parameters"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "cohere2", "layer_types": ["chunked_attention"] * 32}, "chunked"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ({"quantization_config": {"quant_method": "hqq"}}, "hqq"),
        (bitsandbytes(load_in_4bit=True), "fp4"),
        (bitsandbytes(load_in_8bit=True, llm_int8_skip_modules=[]), "quantized lm_head"),
    ],
)
def test_what_is_not_implemented_is_named(tmp_path, keys, named):
    reason = describe(write_config(tmp_path, **keys)).unsupported
    assert named in reason


@pytest.mark.parametrize(
    "keys",
    [
        {"model_type": None},
        {"hidden_size": "4096"},
        {"num_hidden_layers": 0},
        {"num_hidden_layers": 10**9},
        {"num_key_value_heads": 5},
        {"head_dim": 7},
        {"rope_theta": -1},
        {"rope_scaling": "linear"},
        {"tie_word_embeddings": "false"},
        {"eos_token_id": "</s>"},
        {"quantization_config": "int8"},
        {"model_type": "Cohere"},
        {"dtype": 5},
        {"dtype": "sixteen"},
        {"torch_dtype": ["float16"], "dtype": None},
        {"hidden_act": ["silu"]},
        {"hidden_act": ["silu"], "model_type": "olmo2"},
    ],
)
def test_a_wrong_value_is_named(tmp_path, keys):
    with pytest.raises(StartupError, match=f"config.json: {next(iter(keys))} must be"):
        describe(write_config(tmp_path, **keys))


def test_names_in_capitals_mean_the_same(tmp_path):
    def described(case):
        keys = {"hidden_act": case("silu"), "dtype": case("bfloat16")}
        keys["rope_scaling"] = {"rope_type": case("linear"), "factor": 2}
        keys["layer_types"] = [case("sliding_attention")] * 32
        found = describe(write_config(tmp_path, model_type="cohere2", **keys))
        return found.unsupported, found.dtype, found.architecture

    assert described(str.upper) == described(str.lower)
    assert described(str.upper)[:2] == (None, "bfloat16")


def test_another_family_gets_its_defaults_from_transformers(tmp_path):
    checkpoint = describe(write_config(tmp_path, None, model_type="gpt2"))
    assert (checkpoint.vocab_size, checkpoint.max_positions) == (50257, 1024)
    assert checkpoint.architecture is None


@pytest.mark.parametrize("family", ["resnet", "encoder-decoder", "never-heard-of"])
def test_a_model_that_makes_no_text_is_refused_by_name(tmp_path, family):
    with pytest.raises(StartupError, match=family):
        describe(write_config(tmp_path, None, model_type=family))


def test_remote_code_needs_consent_only_where_it_is_needed(tmp_path):
    code = {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}}
    assert describe(write_config(tmp_path, **code)).unsupported is None
    assert "auto_map" in describe(tmp_path, trust_remote_code=True).unsupported
    with pytest.raises(StartupError, match="--trust_remote_code"):
        describe(write_config(tmp_path, model_type="homemade", **code))
    assert describe(tmp_path, trust_remote_code=True).family == "homemade"
