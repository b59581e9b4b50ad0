"""Reading `--device_map` in accelerate's format, into one device for each of our modules."""

import difflib
import json
import os
import re

from ayaserver import textfiles
from ayaserver.errors import StartupError
from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import (
    EMBEDDING,
    HEAD,
    NORM,
    layer_name,
    module_names,
    weights_by_module,
)

_WEIGHTLESS = ("model.rotary_emb",)  # accelerate's maps place it; we have nothing to place
_DEVICE = re.compile(r"cpu|disk|cuda|(?:cuda:)?(-?[0-9]{1,9})")
_MAX_FILE_BYTES = 2**20


def is_auto(spec: str) -> bool:
    return spec.strip().lower() == "auto"


def read_device_map(spec: str) -> dict[str, object]:
    """Parse a bare device, inline JSON, or the path of a JSON or YAML file."""
    spec = spec.strip().removeprefix("\ufeff")
    if _DEVICE.fullmatch(spec.lower()):
        return {"": spec}
    if spec.lower() in ("balanced", "balanced_low_0", "sequential"):
        raise StartupError(f"--device_map has no strategy {spec!r}. Use auto, or give a map.")
    if spec.startswith(("{", "[")):
        return _parse(spec, "--device_map")
    try:
        with open(os.path.expanduser(spec), "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise StartupError(
            f"--device_map {spec[:200]!r} is not auto, a device (cpu, cuda:0), inline JSON or a "
            f"readable file ({getattr(error, 'strerror', error)})."
        ) from None
    if len(content) > _MAX_FILE_BYTES:
        raise StartupError(f"--device_map {spec} is over 1 MiB, so it cannot be a device map.")
    source = f"--device_map {spec}"
    return _parse(textfiles.decode(content, source), source)


def _parse(text: str, source: str) -> dict[str, object]:
    import yaml

    try:
        try:
            # Pairs, since a module that is named twice would otherwise lose a device silently.
            pairs = json.loads(text, object_pairs_hook=tuple)
        except ValueError:
            node = yaml.compose(text, yaml.SafeLoader)
            pairs = None
            if isinstance(node, yaml.MappingNode):
                pairs = tuple((key.value, value.value) for key, value in node.value)
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise StartupError(f"{source} is neither JSON nor YAML: {reason}") from None
    if not isinstance(pairs, tuple) or not all(type(value) in (int, str) for _, value in pairs):
        raise StartupError(
            f'{source} must map modules to devices, as in {{"": 0, "model.layers.39": "cpu"}}.'
        )
    entries: dict[str, object] = {}
    for name, device in pairs:
        if entries.setdefault(str(name), device) != device:
            raise StartupError(f"{source} names {name!r} twice. Keep one.")
    return entries


def resolve(entries: dict[str, object], model: Architecture, gpus: int) -> dict[str, str]:
    """Give each module the device of the longest key that covers it."""
    devices = {name: _device(name, value, gpus) for name, value in entries.items()}
    parts = {module: [w.name for w in held] for module, held in weights_by_module(model).items()}
    known = {key for weights in parts.values() for weight in weights for key in _keys(weight)}
    for name in devices:
        if name not in known and name not in _WEIGHTLESS and not _is_weightless(name, known):
            close = difflib.get_close_matches(name, [*parts, "model.layers"], n=1)
            raise StartupError(
                f"--device_map names the unknown module {name!r}. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + f"This model has {EMBEDDING}, {layer_name(0)} to "
                f"{layer_name(model.layers - 1)}, {NORM} and {HEAD}."
            )

    placed, missing = {}, []
    for module, weights in parts.items():
        found = {
            weight: next((devices[key] for key in _keys(weight) if key in devices), None)
            for weight in weights
        }
        used = sorted({device for device in found.values() if device})
        if len(used) > 1:
            raise StartupError(
                f"--device_map splits {module} over {' and '.join(used)}. A layer stays whole: "
                "give it one device (with accelerate, pass no_split_module_classes)."
            )
        if used and all(found.values()):
            placed[module] = used[0]
        else:
            missing += [weight for weight in found if not found[weight]] if used else [module]
    if model.tied_embeddings:
        _tie(placed)
    if missing := [name for name in missing if name not in placed]:
        more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise StartupError(
            f"--device_map gives no device for {', '.join(missing[:5])}{more}. "
            'Add them, or a default such as "": 0.'
        )
    return {module: placed[module] for module in parts}


def _tie(placed: dict[str, str]) -> None:
    embedding, head = placed.get(EMBEDDING), placed.get(HEAD)
    if embedding and head and embedding != head:
        raise StartupError(
            f"--device_map puts {EMBEDDING} on {embedding} and {HEAD} on {head}, but they are "
            "tied: one tensor. Give both the same device."
        )
    if device := embedding or head:
        placed[EMBEDDING] = placed[HEAD] = device


def _keys(weight: str) -> list[str]:
    """The keys that cover a weight, longest first, down to the empty one."""
    words = weight.split(".")
    return [".".join(words[:length]) for length in range(len(words), -1, -1)]


def _is_weightless(name: str, known: set[str]) -> bool:
    parent, _, child = name.rpartition(".")
    return parent in known and child in ("act_fn", "rotary_emb")


def _device(module: str, value: object, gpus: int) -> str:
    match = _DEVICE.fullmatch(str(value).strip().lower())
    if match and match[0] == "cpu":
        return "cpu"
    where = f"--device_map puts {repr(module) if module else 'the model'} on"
    if match and match[0] == "disk":
        raise StartupError(
            f"{where} disk, which would be read again for every token. "
            "Use cpu, more cards, or --quantization."
        )
    if not match or not 0 <= int(match[1] or 0) < gpus:
        present = ", ".join([*(f"cuda:{index}" for index in range(gpus)), "cpu"])
        raise StartupError(f"{where} the unknown device {value!r}. The devices here: {present}.")
    return f"cuda:{int(match[1] or 0)}"


def balance(model: Architecture, room: dict[str, int], head: str) -> dict[str, str]:
    """Deal runs of layers in proportion to each card's room, which maximises the KV cache."""
    counts = dict.fromkeys(room, 0)
    for _ in range(model.layers):
        counts[max(room, key=lambda device: room[device] / (counts[device] + 1))] += 1
    layers = [device for device, number in counts.items() for _ in range(number)]
    return dict(zip(module_names(model), [next(iter(room)), *layers, head, head], strict=True))
