"""How the KV cache holds a head's keys or values: in the model's type, or as 8-bit codes."""

from typing import NamedTuple

from ayaserver.formats.modelopt import flat_options
from ayaserver.models.config import Config, section

SCALE_BYTES = 4


class KvCodes(NamedTuple):
    """A value is its code's, times a float32 scale for its token and head."""

    name: str
    largest: float  # of a code's values

    def head_bytes(self, head_dim: int) -> int:
        return head_dim + SCALE_BYTES


INT8, FP8 = KvCodes("int8", 127.0), KvCodes("fp8", 448.0)
# By --kv_cache_dtype. The longer names are vLLM's.
KV_CODES = {
    **dict.fromkeys(("int8", "int8_per_token_head"), INT8),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_per_token_head"), FP8),
}
VLLM_NAMES = {"int8": "int8_per_token_head"}  # where it lacks ours
# The endings of a checkpoint's own, fixed scales for a cache. Ours needs none.
SAVED_SCALES = tuple(f".{of}_{part}" for of in ("k", "v", "kv") for part in ("scale", "zero_point"))


def has_saved_scales(config: Config) -> bool:
    options = flat_options(section(config, "quantization_config"))
    return bool(options.get("kv_cache_scheme") or options.get("kv_cache_quant_algo"))
