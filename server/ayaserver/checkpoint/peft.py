"""Reads a LoRA adapter as PEFT saves it, and refuses what we would not apply as trained."""

import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ayaserver.checkpoint.adapter_keys import usual_keys
from ayaserver.checkpoint.files import read_json
from ayaserver.checkpoint.fingerprint import fingerprint
from ayaserver.checkpoint.shards import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Headers, read_headers, some
from ayaserver.errors import StartupError
from ayaserver.formats.format import FLOATS
from ayaserver.models.adapters import Adapter, MatrixUpdate
from ayaserver.models.architecture import Architecture
from ayaserver.models.config import Config
from ayaserver.models.weights import layer_name

ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, "adapter_model.bin")
MAX_RANK = 512

_MERGE = "Merge it into its base model with PEFT's merge_and_unload, and serve the result."
_VARIANTS = {
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "block-diagonal LoRA",
    "alora_invocation_tokens": "activated LoRA",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
    "monteclora_config": "MonteCLoRA",
    "modules_to_save": "modules that were trained whole",
    "trainable_token_indices": "trained embeddings",
    "lora_bias": "biases of its own",
    "layer_replication": "repeated layers",
    "target_parameters": "updates to bare parameters",
}
# Other ways to start, such as PiSSA, also change the base weights, which the adapter then needs.
_PLAIN_STARTS = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica")
_TENSOR = re.compile(
    r"((?:base_model\.model\.)?(model\.layers\.\d+)\.(\w+\.\w+))\.lora_[AB]\.weight"
)
# Aya 8B and Llama 8B have the same shapes, so only the base model's name tells their adapters
# apart. Each family, and the words that such a name may hold. Many models are saved as Llamas.
_BRANDS = {
    "cohere": "aya|cohere|command|c4ai",
    "llama": "llama|mistral|qwen|granite",
    "mistral": "mistral",
    "qwen": "qwen",
    "granite": "granite",
}


def refuse_lone_adapter(where: object, names: Collection[str]) -> None:
    """`names` are the files of a folder, or of a repository on the Hub, given as the model."""
    found = ", ".join(name for name in ADAPTER_FILES if name in names)
    others = (name for name in names if name not in ADAPTER_FILES)
    weights = any(name.endswith((".safetensors", "model.bin", ".index.json")) for name in others)
    if found and not (weights and "config.json" in names):
        raise StartupError(
            f"{where} holds a LoRA adapter ({found}), not a whole model. Serve its base model, "
            f"with --lora_modules NAME={where}."
        )


def read_adapter(
    name: str, folder: Path, model: Architecture | None, need_weights: bool
) -> Adapter:
    """Without `need_weights`, the config is enough. Without a `model`, vLLM checks the shapes."""
    if not ((path := folder / ADAPTER_CONFIG).exists() or path.is_symlink()):
        nested = next(folder.glob(f"*/{ADAPTER_CONFIG}"), None)
        advice = f"Did you mean {nested.parent}?" if nested else "PEFT's save_pretrained writes it."
        raise StartupError(f"{folder} has no {ADAPTER_CONFIG}. {advice}")
    config = _Config(folder, values := read_json(path))
    config.refuse_variants()
    tensors = None
    with suppress(*(() if need_weights else (StartupError,))):
        tensors = _headers(folder)
    updates: tuple[MatrixUpdate, ...] = ()
    if model:
        config.require_family(model.family)
        found = _expected(config, model) if tensors is None else _saved(config, model, tensors)
        updates = tuple(found)
    rank = max((update.rank for update in updates), default=config.rank(""))
    varies = bool(config.get("rank_pattern") or config.get("alpha_pattern"))
    return Adapter(name, folder, rank, updates, varies, fingerprint(values, tensors or {}))


class _Config:
    def __init__(self, folder: Path, values: Config) -> None:
        self.folder, self.get = folder, values.get

    def lacking(self, what: str) -> StartupError:
        return StartupError(
            f"The adapter in {self.folder} has {what}, which is not served. {_MERGE}"
        )

    def foreign(self, reason: str) -> StartupError:
        base = self.get("base_model_name_or_path") or "its own base model"
        return StartupError(
            f"The adapter in {self.folder} is for another model: {reason}. Serve it with {base}."
        )

    def refuse_variants(self) -> None:
        if str(kind := self.get("peft_type")).upper() != "LORA":
            raise self.lacking(f"the peft_type {kind}")
        if str(task := self.get("task_type") or "CAUSAL_LM").upper() != "CAUSAL_LM":
            raise self.lacking(f"the task_type {task}")
        for key, what in _VARIANTS.items():
            if self.get(key):
                raise self.lacking(f"{what} ({key})")
        if str(bias := self.get("bias")).lower() != "none":
            raise self.lacking(f"trained biases (bias {bias})")
        if str(start := self.get("init_lora_weights")).lower() not in _PLAIN_STARTS:
            raise self.lacking(f"base weights that its start changed (init_lora_weights {start})")

    def require_family(self, family: str) -> None:
        def names(words: str) -> bool:
            return bool(re.search(rf"(?<![a-z])({words})", base.rpartition("/")[2].lower()))

        base = str(self.get("base_model_name_or_path")).rstrip("/")
        own = _BRANDS.get(brand := family.rstrip("0123456789"), brand)
        if names("|".join(_BRANDS.values())) and not names(own):
            raise self.foreign(
                f"this is a {family} model, and by base_model_name_or_path in {ADAPTER_CONFIG} "
                "(correct that if it misleads) its base is not"
            )

    def rank(self, module: str) -> int:
        rank = self._for(module, "r", "rank_pattern")
        if type(rank) is not int or not 1 <= rank <= MAX_RANK:
            raise self._invalid("r", rank, f"a whole number from 1 to {MAX_RANK}")
        return rank

    def update(self, layer: str, matrix: str, tensors: tuple[str, ...] = ()) -> MatrixUpdate:
        module = f"{layer}.{matrix}"
        rank, alpha = self.rank(module), self._for(module, "lora_alpha", "alpha_pattern")
        if type(alpha) not in (int, float) or not abs(alpha) < 2**32:
            raise self._invalid("lora_alpha", alpha, "a number")
        scale = alpha / (math.sqrt(rank) if self.get("use_rslora") else rank)
        return MatrixUpdate(layer, matrix, rank, scale, tensors)

    def _for(self, module: str, key: str, patterns_key: str) -> Any:
        """The first pattern that matches the end of a module's name gives it a value of its own."""
        patterns = self.get(patterns_key) or {}
        try:
            own = (v for end, v in patterns.items() if re.fullmatch(rf"(.*\.)?({end})", module))
            return next(own, self.get(key, 8))
        except (re.error, AttributeError):
            raise self._invalid(patterns_key, patterns, "numbers by regular expressions") from None

    def _invalid(self, key: str, value: object, wanted: str) -> StartupError:
        return StartupError(
            f"{self.folder / ADAPTER_CONFIG}: {key} must be {wanted}, not "
            f"{json.dumps(value)[:80]}. Correct it, or download the file again."
        )


def _headers(folder: Path) -> Headers:
    path = folder / ADAPTER_WEIGHTS
    if not (path.exists() or path.is_symlink()):  # from the Hub, a pickle is not even fetched
        raise StartupError(
            f"{folder} has no {ADAPTER_WEIGHTS}. Download the adapter again. If it comes only as "
            "a pickle (adapter_model.bin), which is not read, load it with PEFT and save it again "
            "with save_pretrained."
        )
    return read_headers([path])


def _expected(config: _Config, model: Architecture) -> Iterator[MatrixUpdate]:
    """At most these, by the config alone."""
    targets = config.get("target_modules")
    for layer in map(layer_name, range(model.layers)):
        for matrix in model.linear_shapes():
            if not isinstance(targets, list) or any(
                f".{layer}.{matrix}".endswith(f".{target}") for target in targets
            ):
                yield config.update(layer, matrix)


def _saved(config: _Config, model: Architecture, tensors: Headers) -> list[MatrixUpdate]:
    keys = usual_keys(config.folder, tensors)
    matches = {name: _TENSOR.fullmatch(key) for key, name in keys.items()}
    if others := [name for name, match in matches.items() if not match]:
        if any("embed_tokens" in name or "lm_head" in name for name in others):
            raise config.lacking(f"trained embeddings or a trained output head ({some(others)})")
        raise config.foreign(f"it has the tensors {some(others)}")
    damaged = f"{config.folder / ADAPTER_WEIGHTS} does not match {ADAPTER_CONFIG}"
    if not tensors:
        raise StartupError(f"{damaged}: it has no tensors. Save the adapter again.")
    layers, shapes = [layer_name(index) for index in range(model.layers)], model.linear_shapes()
    updates = []
    for stem, layer, matrix in dict.fromkeys(m.groups() for m in matches.values() if m):
        if layer not in layers or matrix not in shapes:
            raise config.foreign(f"this one has no {layer}.{matrix}")
        names = tuple(keys.get(key := f"{stem}.lora_{letter}.weight", key) for letter in "AB")
        updates.append(update := config.update(layer, matrix, names))
        height, width = shapes[matrix]
        for name, axis, size in zip(names, (1, 0), (width, height), strict=True):
            tensor = tensors[name][1] if name in tensors else None
            if not tensor or tensor.dtype not in FLOATS or len(tensor.shape) != 2:
                raise StartupError(f"{damaged}: it lacks the matrix {name}. Download both again.")
            if tensor.shape[axis] != size:
                reason = f"{name} has shape {list(tensor.shape)}, for a matrix of {[height, width]}"
                raise config.foreign(reason)
            if (rank := tensor.shape[1 - axis]) != update.rank:
                raise StartupError(
                    f"{damaged}: {name} has rank {rank}, not {update.rank}. Download both again."
                )
    last = max(layers.index(update.layer) for update in updates)
    if last + 1 < model.layers and _takes_every_layer(config):
        raise config.foreign(f"it has {last + 1} layers, and this one {model.layers}")
    return updates


def _takes_every_layer(config: _Config) -> bool:
    targets = config.get("target_modules")
    if config.get("layers_to_transform") is not None or config.get("exclude_modules"):
        return False
    return isinstance(targets, list) and not re.search(r"\d", str(targets))
