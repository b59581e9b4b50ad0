"""The quantized format that a checkpoint was saved in."""

from ayaserver.placement.config import Config, UnsupportedError, invalid, section


def saved_format(config: Config) -> str:
    """Return none, int8, nf4, fp4, or another library's name for its method."""
    options = section(config, "quantization_config")
    if not options:
        return "none"
    method = str(options.get("quant_method") or "bitsandbytes").lower()
    if method != "bitsandbytes":
        return method
    if options.get("load_in_8bit") or options.get("_load_in_8bit"):
        return "int8"
    if options.get("load_in_4bit") or options.get("_load_in_4bit"):
        return str(options.get("bnb_4bit_quant_type", "fp4")).lower()
    return "unknown"


def require_own_format(config: Config) -> None:
    """Pass plain weights, or int8 or NF4 in every layer's linears and nowhere else."""
    saved = saved_format(config)
    if saved == "none":
        return
    if saved not in ("int8", "nf4"):
        raise UnsupportedError(f"the quantized format {saved!r} (it reads int8 and nf4)")
    options = config["quantization_config"]
    if saved == "int8" and options.get("llm_int8_has_fp16_weight"):
        raise UnsupportedError("llm_int8_has_fp16_weight")
    storage = options.get("bnb_4bit_quant_storage") or "uint8"
    if saved == "nf4" and storage != "uint8":
        raise UnsupportedError(f"bnb_4bit_quant_storage {storage!r}")

    skipped = options.get("llm_int8_skip_modules")
    if skipped is None:
        return
    if not isinstance(skipped, list):
        raise invalid("llm_int8_skip_modules", skipped, "a list")
    if "lm_head" not in skipped:
        raise UnsupportedError("a quantized lm_head (llm_int8_skip_modules does not list it)")
    for name in map(str, skipped):
        if any(part in name for part in ("layers", "attn", "mlp", "_proj")) and "norm" not in name:
            raise UnsupportedError(f"llm_int8_skip_modules that leave {name!r} unquantized")
