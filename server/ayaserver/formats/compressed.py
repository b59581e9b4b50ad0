"""compressed-tensors, as llm-compressor writes it: 4- and 8-bit integers, and FP8."""

import math
from collections.abc import Container
from dataclasses import replace

from ayaserver.formats import scaled
from ayaserver.formats.dense import DENSE
from ayaserver.formats.format import FLOATS, WORDS, Expected, OwnFormat
from ayaserver.formats.fp8 import (
    FP8,
    STATIC_SCALES_NOTE,
    UNUSED_SCALES,
    Bytewise,
)
from ayaserver.formats.packing import BYTES
from ayaserver.formats.scaled import Scaled, beside, require_among
from ayaserver.models.config import Config, UnsupportedError, section
from ayaserver.models.weights import EMBEDDING, Weight

METHOD = "compressed-tensors"
_BYTEWISE = ("float-quantized", "int-quantized", "naive-quantized")
# Early releases also saved the zero points of symmetric weights.
_SPARE = (*UNUSED_SCALES, ".input_zero_point", ".weight_zero_point", ".weight_shape")
_INTEGER_NOTE = (
    "The checkpoint asks for 8-bit activations. They keep the model's type here, which loses less."
)


class Words(Scaled):
    """`pack-quantized`: each row's codes side by side in words, counted from the lowest value."""

    def tensors(self, weight: Weight, present: Container[str]) -> dict[str, Expected]:
        rows, columns = weight.shape
        groups, name, in_word = self.groups(columns), weight.name, 32 // self.layout.bits
        tensors = {
            beside(name, "weight_packed"): Expected((rows, math.ceil(columns / in_word)), WORDS),
            beside(name, "weight_scale"): Expected((rows, groups), tuple(FLOATS)),
        }
        if self.layout.has_zeros:
            shape = math.ceil(rows / in_word), groups
            tensors[beside(name, "weight_zero_point")] = Expected(shape, WORDS)
        if order := self.order_name(name, present):
            tensors[order] = Expected((columns,), (*WORDS, "I64"))
        return tensors


def is_fp8(options: Config) -> bool:
    """Whether all of its quantized weights are."""
    return {_is_float8(scheme, "weights") for scheme in _schemes(options)} == {True}


def has_fp8(options: Config) -> bool:
    """Whether any weights or activations are, or their scales."""
    return options.get("format") == "float-quantized" or any(
        _is_float8(scheme, key) or "float8" in str(section(scheme, key).get("scale_dtype"))
        for scheme in _schemes(options)
        for key in ("weights", "input_activations")
    )


def _is_float8(options: Config, key: str) -> bool:
    numbers = section(options, key)
    return (numbers.get("type"), str(numbers.get("num_bits"))) == ("float", "8")


def compressed_format(options: Config, module: str) -> OwnFormat:
    require_among(METHOD, options, "transform_config", None)
    require_among(f"sparse {METHOD}", section(options, "sparsity_config"), "format", None, "dense")
    if not _schemes(options) and not options.get("kv_cache_scheme"):
        raise UnsupportedError(f"{METHOD} without config_groups")
    if not (scheme := _scheme_of(options, module)):
        return DENSE
    scheme = scheme | {"format": scheme.get("format") or options.get("format")}
    require_among(METHOD, scheme, "format", "pack-quantized", *_BYTEWISE)
    require_among(METHOD, scheme, "output_activations", None)
    weights = section(scheme, "weights")
    require_among(METHOD, weights, "dynamic", None)
    return _bytewise(scheme, weights) if scheme["format"] in _BYTEWISE else _words(scheme, weights)


def _words(scheme: Config, weights: Config) -> Words:
    what = f"{METHOD}' packed weights"
    require_among(what, scheme, "input_activations", None)
    require_among(what, weights, "type", None, "int")
    require_among(what, weights, "num_bits", 4, 8)
    require_among(what, weights, "strategy", "group", "channel")
    group = weights.get("group_size") if weights["strategy"] == "group" else -1
    if weights["num_bits"] == 4:
        layout = scaled.nibbles(weights.get("symmetric", True), group)
    else:
        _require_symmetric(weights)
        layout = scaled.in_groups(BYTES, group)
    scattered = layout.group and weights.get("actorder") in (True, "group", "dynamic")
    return Words(
        name=METHOD,
        linear="compressed",
        layout=layout,
        order=scaled.UNREAD if scattered else "",
        order_suffix="weight_g_idx",
        spare=_SPARE,
    )


def _bytewise(scheme: Config, weights: Config) -> Bytewise:
    what = f"{METHOD}' {scheme['format']} weights"
    require_among(what, weights, "num_bits", 8)
    require_among(what, weights, "type", None, "int", "float")
    require_among(what, weights, "strategy", "tensor", "channel", "group", "block")
    require_among(what, weights, "actorder", None, "weight", "static")
    require_among(what, weights, "scale_dtype", None, *(f"torch.{f}" for f in FLOATS.values()))
    _require_symmetric(weights)
    inputs = section(scheme, "input_activations")
    if weights.get("type") == "float":
        is_static = bool(inputs) and not inputs.get("dynamic")
        format = replace(FP8, spare=_SPARE, note=STATIC_SCALES_NOTE * is_static)
    else:
        note = _INTEGER_NOTE * bool(inputs)
        format = Bytewise(name=METHOD, linear="fp8", layout=BYTES, spare=_SPARE, note=note)
    if weights["strategy"] == "block":
        return format.in_blocks("block_structure", weights.get("block_structure"))
    if weights["strategy"] == "group":
        return format.in_blocks("group_size", [1, weights.get("group_size")])
    return format


def _require_symmetric(weights: Config) -> None:
    if not weights.get("symmetric", True):
        raise UnsupportedError(f"{METHOD}' 8-bit weights with zero points")


def _schemes(options: Config) -> list[Config]:
    groups = section(options, "config_groups")
    # A group may also be a preset's name with a list of targets, which has no weights to read.
    return [scheme if isinstance(scheme, dict) else {} for scheme in groups.values()]


def _scheme_of(options: Config, module: str) -> Config | None:
    """As in compressed-tensors, a module's name goes before a pattern, and that before a class."""
    kind = "Embedding" if module == EMBEDDING else "Linear"

    def selects(target: str, key: str) -> bool:
        if target.startswith("re:"):
            return scaled.matches(target.removeprefix("re:"), module, key)
        return target in (module, kind)

    if any(selects(target, "ignore") for target in scaled.names(options, "ignore")):
        return None
    if not all(schemes := _schemes(options)):
        raise UnsupportedError(f"{METHOD} with a preset's name in config_groups")
    found = {
        (target == kind, target.startswith("re:"), target): scheme
        for scheme in schemes
        for target in scaled.names(scheme, "targets")
        if selects(target, "targets")
    }
    return found[min(found)] if found else None
