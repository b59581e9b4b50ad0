"""FP8: a byte for each weight, and a scale for the tensor, for each row, or for each block."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace

from ayaserver.formats import scaled
from ayaserver.formats.dense import DENSE
from ayaserver.formats.format import FLOATS, Expected, OwnFormat
from ayaserver.formats.packing import FLOAT8
from ayaserver.formats.scaled import Scaled, beside, require_among
from ayaserver.models.config import Config, invalid
from ayaserver.models.weights import EMBEDDING, HEAD, Weight

# Scales for activations.
UNUSED_SCALES = tuple(f".{name}_scale" for name in ("input", "activation", "output", "q", "prob"))
STATIC_SCALES_NOTE = (
    "The checkpoint's fixed scales for activations are not used. Where the card multiplies in FP8, "
    "each token gets a scale of its own, which loses less."
)


@dataclass(frozen=True, kw_only=True)
class Bytewise(Scaled):
    """compressed-tensors also saves int8 in this way."""

    block_rows: int = 1  # that share a scale, unless the tensor has only one

    def scale_name(self, weight: str, present: Container[str]) -> str:
        """The two names mean the same: both multiply."""
        other = beside(weight, "weight_scale_inv")
        return other if other in present else beside(weight, "weight_scale")

    def tensors(self, weight: Weight, present: Container[str]) -> dict[str, Expected]:
        rows, columns = weight.shape
        shape = math.ceil(rows / self.block_rows), self.groups(columns)
        others = () if self.layout.group else ((), (1,), (1, 1), (rows,))
        return {
            weight.name: Expected(weight.shape, ("F8_E4M3" if self.layout.is_float8 else "I8",)),
            self.scale_name(weight.name, present): Expected(shape, tuple(FLOATS), others),
        }

    def in_blocks(self, key: str, size: object) -> "Bytewise":
        match size:
            case [int(rows), columns] if rows > 0:
                return replace(self, layout=scaled.in_groups(self.layout, columns), block_rows=rows)
        raise invalid(key, size, "a block's rows and columns")

    def options(self, dtype: str) -> Config:
        """compressed-tensors' FP8_DYNAMIC: the one spelling of scales by row that others load."""
        numbers = {"num_bits": 8, "type": "float", "symmetric": True}
        scheme = {
            "targets": ["Linear"],
            "weights": numbers | {"strategy": "channel", "dynamic": False},
            "input_activations": numbers | {"strategy": "token", "dynamic": True},
        }
        return {
            "quant_method": "compressed-tensors",
            "format": "float-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": scheme},
            "ignore": [HEAD],
        }


FP8 = Bytewise(
    name="fp8",
    linear="fp8",
    layout=FLOAT8,
    bytes_per_weight=1,
    made_by=("torch", "vllm"),
    cost="a little more loss than int8, and faster prompts on a card with FP8",
    needs_fp8=True,
    spare=UNUSED_SCALES,
)


def fp8_format(options: Config, module: str) -> OwnFormat:
    keys = "ignored_layers", "modules_to_not_convert"
    left_out = [EMBEDDING, HEAD, *(name for key in keys for name in scaled.names(options, key))]
    if scaled.is_within(module, left_out):
        return DENSE
    require_among("FP8", options, "fmt", None, "e4m3")
    require_among("FP8", options, "scale_fmt", None, "float")
    require_among("FP8", options, "store_dtype", None)
    is_static = str(options.get("activation_scheme")).lower() == "static"
    format = replace(FP8, note=STATIC_SCALES_NOTE * is_static)
    block = options.get("weight_block_size")
    return format.in_blocks("weight_block_size", block) if block else format
