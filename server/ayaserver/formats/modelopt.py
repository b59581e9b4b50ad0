"""NVIDIA's ModelOpt. Its plain FP8 has the same tensors as any with one scale for each matrix."""

from dataclasses import replace
from fnmatch import fnmatch

from ayaserver.formats import scaled
from ayaserver.formats.dense import DENSE
from ayaserver.formats.format import OwnFormat
from ayaserver.formats.fp8 import FP8, STATIC_SCALES_NOTE
from ayaserver.models.config import Config, section
from ayaserver.models.weights import EMBEDDING, HEAD

METHOD = "modelopt"


def flat_options(options: Config) -> Config:
    """hf_quant_config.json nests what config.json has at the top."""
    return options | section(options, "quantization")


def is_fp8(options: Config) -> bool:
    return str(flat_options(options).get("quant_algo")).lower() == "fp8"


def modelopt_format(options: Config, module: str) -> OwnFormat:
    options = flat_options(options)
    scaled.require_among("ModelOpt", options, "quant_algo", "fp8")
    patterns = scaled.names(options, "exclude_modules") + scaled.names(options, "ignore")
    if any(fnmatch(module, pattern) for pattern in (EMBEDDING, HEAD, *patterns)):
        return DENSE
    return replace(FP8, note=STATIC_SCALES_NOTE)
