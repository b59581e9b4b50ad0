"""The quantized format that a checkpoint was saved in."""

from ayaserver.errors import StartupError
from ayaserver.formats import DENSE, FORMATS, OWN, OwnFormat, compressed, modelopt
from ayaserver.formats.awq import awq_format
from ayaserver.formats.fp8 import FP8, fp8_format
from ayaserver.formats.gptq import gptq_format
from ayaserver.formats.int8 import INT8
from ayaserver.formats.nf4 import NF4
from ayaserver.formats.scaled import is_within, names
from ayaserver.models.config import Config, UnsupportedError, section
from ayaserver.models.weights import EMBEDDING, HEAD, layer_name

# By `quant_method`: the format that a `quantization_config` gives a module.
_METHODS = {
    "fp8": fp8_format,
    "gptq": gptq_format,
    "awq": awq_format,
    compressed.METHOD: compressed.compressed_format,
    modelopt.METHOD: modelopt.modelopt_format,
}


def saved_format(config: Config) -> str:
    """Return none, int8, fp8, nf4, fp4, or another library's name for its method."""
    options = section(config, "quantization_config")
    if not options:
        return DENSE.name
    method = _method(options)
    if method == compressed.METHOD and compressed.is_fp8(options):
        return FP8.name
    if method == modelopt.METHOD and modelopt.is_fp8(options):
        return FP8.name
    if method != "bitsandbytes":
        return method
    if options.get("load_in_8bit") or options.get("_load_in_8bit"):
        return INT8.name
    if options.get("load_in_4bit") or options.get("_load_in_4bit"):
        return str(options.get("bnb_4bit_quant_type", "fp4")).lower()
    return "unknown"


def saved_method(config: Config) -> str:
    options = section(config, "quantization_config")
    return _method(options) if options else DENSE.name


def needs_fp8(config: Config) -> bool:
    """Whether vLLM needs a card with FP8 for this checkpoint."""
    options = section(config, "quantization_config")
    if _method(options) == compressed.METHOD:
        return compressed.has_fp8(options)
    if format := FORMATS.get(saved_format(config)):
        return format.needs_fp8
    # Of other libraries' formats, such as Quark's and ModelOpt's, only their words tell.
    return any(word in str(options).lower() for word in ("fp8", "float8"))


def require_own_format(config: Config) -> None:
    """Pass plain weights, or a variant that we read of a format of ours."""
    stated_format(config, f"{layer_name(0)}.mlp.down_proj")


def stated_format(config: Config, module: str) -> OwnFormat:
    """A module's format by the config. Of what is left unquantized, the tensors know better."""
    options, saved = section(config, "quantization_config"), saved_format(config)
    if read := _METHODS.get(_method(options)):
        return read(options, module)
    if saved not in OWN:
        known = ", ".join((INT8.name, NF4.name, *_METHODS))
        raise UnsupportedError(f"the quantized format {saved!r} (it reads {known})")
    OWN[saved].require_readable(options)
    key = "llm_int8_skip_modules"
    skipped = [HEAD] if options.get(key) is None else names(options, key)
    return DENSE if is_within(module, [EMBEDDING, *skipped]) else OWN[saved]


def _method(options: Config) -> str:
    unnamed = modelopt.METHOD if {"producer", "quant_algo"} & options.keys() else "bitsandbytes"
    return str(options.get("quant_method") or unnamed).lower()


def refuse_mlx(config: Config) -> None:
    """MLX names no method, and states its bits and groups under a key of its own."""
    own, shared = config.get("quantization"), section(config, "quantization_config")
    stated = isinstance(own, dict) and {"bits", "group_size"} <= own.keys()
    if stated and not shared.get("quant_method"):
        raise StartupError(
            "This checkpoint was quantized for Apple's MLX, which neither backend reads. Use the "
            "model that it was made from, with --quantization nf4 or int8 to save memory."
        )
