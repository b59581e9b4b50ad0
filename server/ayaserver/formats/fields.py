"""Refuses a quantization config that neither backend would follow.

Both pass over a field that they do not know, and a new one may change what the tensors mean.
"""

import json
from collections.abc import Iterator

from ayaserver.errors import StartupError
from ayaserver.formats import compressed, modelopt
from ayaserver.formats.saved import saved_method
from ayaserver.models.config import Config, section

# Each list has the fields that we read, and those that only record how the weights were made or
# tune another library's kernels.
_ANY_METHOD = """quant_method method version meta provider producer backend dequantize
    modules_to_not_convert ignored_layers ignore"""
_GPTQMODEL = """bits group_size sym desc_act dynamic format checkpoint_format lm_head pack_dtype
    pack_impl adapter is_marlin_format act_group_aware hyb_act static_groups true_sequential
    damp_percent damp_auto_increment mse gptaq hessian failsafe fallback model_name_or_path
    model_file_base_name"""
_TRANSFORMERS = """tokenizer dataset batch_size pad_token_id model_seqlen max_input_length
    block_name_to_quantize module_name_preceding_first_block modules_in_block_to_quantize
    cache_block_outputs use_cuda_fp16 use_exllama disable_exllama exllama_config do_fuse
    fuse_max_seq_len modules_to_fuse lm_head_quantized"""
_AUTOROUND = """autoround_version data_type iters lr minmax_lr nsamples n_samples seqlen amp
    train_bs gradient_accumulate_steps low_gpu_mem_usage scale_dtype enable_minmax_tuning
    enable_quanted_input use_quant_input enable_norm_bias_tuning enable_alg_ext disable_opt_rtn
    to_quant_block_names quant_block_list act_bits act_data_type act_dynamic act_group_size
    act_sym packing_format"""
_INTEGERS = f"{_GPTQMODEL} {_TRANSFORMERS} {_AUTOROUND}"
_COMPRESSED = """config_groups format quantization_status kv_cache_scheme sparsity_config
    transform_config global_compression_ratio run_compressed use_optimized_inference
    targets weights input_activations output_activations
    num_bits type symmetric group_size strategy block_structure dynamic actorder scale_dtype
    zp_dtype observer observer_kwargs"""
_KNOWN = {
    "gptq": _INTEGERS,
    "awq": f"{_INTEGERS} zero_point w_bit q_group_size",
    "fp8": f"""{_GPTQMODEL} {_AUTOROUND} activation_scheme fmt scale_fmt store_dtype
        weight_block_size weight_scale_method weight_scale_semantics modules_to_convert
        kv_cache_scheme""",
    compressed.METHOD: _COMPRESSED,
    modelopt.METHOD: f"""{_COMPRESSED} quantization quant_algo kv_cache_quant_algo exclude_modules
        quantized_layers""",
    "bitsandbytes": """load_in_8bit load_in_4bit _load_in_8bit _load_in_4bit llm_int8_threshold
        llm_int8_skip_modules llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight
        bnb_4bit_compute_dtype bnb_4bit_quant_type bnb_4bit_use_double_quant
        bnb_4bit_quant_storage""",
}


def require_known_fields(config: Config, trusted: bool) -> None:
    """A method that is not listed here is vLLM's alone to judge."""
    if (method := saved_method(config)) not in _KNOWN:
        return
    known = f"{_ANY_METHOD} {_KNOWN[method]}".split()
    for options in _sections(section(config, "quantization_config")):
        for key, value in options.items():
            if not value or str(value).lower() in ("none", "null", "false"):
                continue
            field = f"This checkpoint's quantization config has {key[:60]} {json.dumps(value)[:60]}"
            if key == "rotation" or (key == "weight_scale_semantics" and value != "multiplier"):
                raise StartupError(
                    f"{field}, which neither backend applies, so its answers would be wrong. Serve "
                    "the model that it was made from, with --quantization fp8 or int8 to save "
                    "memory, or a checkpoint that was quantized without it."
                )
            if key not in known and not trusted:
                raise StartupError(
                    f"{field}, an unknown field that may change what its weights mean. If it only "
                    "records how they were made, pass --trust_checkpoint."
                )


def _sections(options: Config) -> Iterator[Config]:
    """The options, and those for some modules, for weights and for activations within them."""
    yield options
    inner = [options.get(key) for key in ("quantization", "weights", "input_activations")]
    for key in ("config_groups", "dynamic"):
        if isinstance(by_name := options.get(key), dict):
            inner += by_name.values()
    for each in inner:
        if isinstance(each, dict):
            yield from _sections(each)
