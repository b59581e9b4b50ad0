"""Finds a checkpoint's quantization options, which some quantizers keep in a place of their own."""

from contextlib import suppress
from pathlib import Path

from ayaserver.checkpoint.files import read_json
from ayaserver.checkpoint.shards import find_shards, read_headers
from ayaserver.checkpoint.tensors import ONLY_IF_QUANTIZED
from ayaserver.errors import StartupError
from ayaserver.formats import compressed, modelopt
from ayaserver.models.config import Config, section

# Each with the method that it stands for, unless it names one.
OPTION_FILES = {
    "hf_quant_config.json": modelopt.METHOD,
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}


def options_in_config(config: Config) -> Config:
    for holder in (config, section(config, "text_config")):
        if options := section(holder, "quantization_config"):
            return options
    early = section(config, "compression_config")
    early = section(early, "quantization_config") or early
    return early | {"quant_method": compressed.METHOD} if "config_groups" in early else {}


def options_in_files(folder: Path) -> Config:
    name = next((name for name in OPTION_FILES if (folder / name).exists()), None)
    if not name:
        return {}
    with suppress(StartupError):  # the weights may not be at hand
        if not any(key.endswith(ONLY_IF_QUANTIZED) for key in read_headers(find_shards(folder))):
            return {}  # left over from the checkpoint that this one was made from
    options = read_json(folder / name)
    method = "awq" if "zero_point" in options else OPTION_FILES[name]
    return options | {"quant_method": options.get("quant_method") or method}
