"""Holds a checkpoint's tensors to the model's list of weights."""

from collections.abc import Mapping
from pathlib import Path

from ayaserver.checkpoint.shards import Headers, some
from ayaserver.errors import StartupError
from ayaserver.formats import DENSE, OwnFormat
from ayaserver.formats.format import FLOATS, Expected
from ayaserver.formats.kv import SAVED_SCALES
from ayaserver.formats.saved import saved_format, stated_format
from ayaserver.models.architecture import Architecture
from ayaserver.models.config import Config, UnsupportedError
from ayaserver.models.weights import EMBEDDING, HEAD, Weight, stored_weights, weights_by_module

ONLY_IF_QUANTIZED = (".qweight", ".weight_packed", ".weight_scale", ".weight_scale_inv")


def saved_formats(
    model: Architecture, config: Config, tensors: Headers | None
) -> dict[str, OwnFormat]:
    """Each matrix's format: by the tensors or, without them, by what the config says it skipped."""
    if saved_format(config) == DENSE.name:
        return {}
    stated = {w: stated_format(config, w.name.removesuffix(".weight")) for w in _matrices(model)}
    usual = next((format for format in stated.values() if format is not DENSE), DENSE)
    for module in (EMBEDDING, HEAD):
        (weight,), format = weights_by_module(model)[module], stated_format(config, module)
        if any(f.holds(weight, tensors) for f in (format, usual)) if tensors else format != DENSE:
            raise UnsupportedError(f"a quantized {module}")
    if not tensors:
        return {weight.name: format for weight, format in stated.items()}
    return _by_tensors({w: usual if f is DENSE else f for w, f in stated.items()}, tensors)


def _matrices(model: Architecture) -> list[Weight]:
    return [weight for weight in stored_weights(model) if weight.quantizable]


def _by_tensors(stated: Mapping[Weight, OwnFormat], tensors: Headers) -> dict[str, OwnFormat]:
    """A quantized checkpoint may leave some matrices as they were."""

    def is_dense(weight: Weight) -> bool:
        if stated[weight].holds(weight, tensors) or weight.name not in tensors:
            return False
        return tensors[weight.name][1].dtype in FLOATS

    if all(map(is_dense, stated)):  # then config.json is from another checkpoint
        return {weight.name: format for weight, format in stated.items()}
    return {weight.name: DENSE if is_dense(weight) else stated[weight] for weight in stated}


def check_tensors(
    folder: Path,
    tensors: Headers,
    model: Architecture,
    quantization: str,
    formats: Mapping[str, OwnFormat],
) -> None:
    """Require exactly the tensors that the config implies, in their shapes and types."""
    expected = _expected(model, formats, tensors)
    spare = (
        "inv_freq",
        *SAVED_SCALES,
        *{ending for format in formats.values() for ending in format.spare},
    )
    advice = "config.json and the weights must come from the same model: download both again."
    missing = [name for name in expected if name not in tensors]
    unexpected = [name for name in tensors if name not in expected and not name.endswith(spare)]
    if unexpected and quantization == DENSE.name:
        _refuse_unstated_format(folder, unexpected)
    if missing or unexpected:
        lists = {"lack": missing, "have the unexpected": unexpected}
        faults = [f"{verb} tensors {some(names)}" for verb, names in lists.items() if names]
        raise StartupError(f"The weights in {folder} {', and '.join(faults)}. {advice}")
    for name, (shape, dtypes, other_shapes) in expected.items():
        shard, tensor = tensors[name]
        if dtypes and tensor.dtype not in dtypes:
            raise StartupError(
                f"The tensor {name} in {shard} has type {tensor.dtype}, "
                f"but config.json implies {' or '.join(dtypes)}. {advice}"
            )
        if shape and tensor.shape not in (shape, *other_shapes):
            raise StartupError(
                f"The tensor {name} in {shard} has shape {list(tensor.shape)}, "
                f"but config.json implies {list(shape)}. {advice}"
            )


def _refuse_unstated_format(folder: Path, names: list[str]) -> None:
    if packed := [name for name in names if name.endswith(ONLY_IF_QUANTIZED)]:
        raise StartupError(
            f"The weights in {folder} are quantized ({some(packed)}), but config.json has no "
            "quantization_config, and no file such as quantize_config.json or hf_quant_config.json "
            "lies beside it. Download the whole model again."
        )


def _expected(
    model: Architecture, formats: Mapping[str, OwnFormat], tensors: Headers
) -> dict[str, Expected]:
    copy_of_tied = [weight for weight in weights_by_module(model)[HEAD] if weight.name in tensors]
    expected: dict[str, Expected] = {}
    for weight in (*stored_weights(model), *copy_of_tied):
        expected |= formats.get(weight.name, DENSE).tensors(weight, tensors)
    return expected
