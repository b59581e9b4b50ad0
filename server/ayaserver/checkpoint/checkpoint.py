"""Everything that can be known about a checkpoint, and checked, before a weight is read."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ayaserver.checkpoint import shipped
from ayaserver.checkpoint.adapter import find_adapters
from ayaserver.checkpoint.denormals import denormal_share
from ayaserver.checkpoint.facts import (
    is_built_in,
    read_context_length,
    read_dtype,
    read_eos_token_ids,
    read_facts,
    read_family,
)
from ayaserver.checkpoint.files import read_json, read_start, unreadable
from ayaserver.checkpoint.fingerprint import fingerprint, text_facts
from ayaserver.checkpoint.folders import check_small_files, config_folder, download
from ayaserver.checkpoint.generation import GenerationDefaults, read_generation_defaults
from ayaserver.checkpoint.orders import with_orders
from ayaserver.checkpoint.outline import Outline, read_outline
from ayaserver.checkpoint.quantization import options_in_config, options_in_files
from ayaserver.checkpoint.shards import Headers, check_index, find_shards, read_headers
from ayaserver.checkpoint.tensors import check_tensors, saved_formats
from ayaserver.errors import StartupError
from ayaserver.formats import DENSE, OwnFormat
from ayaserver.formats.fields import require_known_fields
from ayaserver.formats.format import FLOATS
from ayaserver.formats.saved import refuse_mlx, require_own_format, saved_format, saved_method
from ayaserver.models.adapters import Adapter
from ayaserver.models.architecture import Architecture
from ayaserver.models.config import UnsupportedError, count, section
from ayaserver.models.families import read_architecture
from ayaserver.settings import Settings

USE_VLLM = "Use --backend vllm."


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    folder: Path
    tokenizer_folder: Path
    config: dict[str, Any]  # as saved, but that any quantization options are in quantization_config
    family: str
    architecture: Architecture | None  # also known where only the quantized format is foreign
    unsupported: str | None  # why the torch backend cannot serve it, as a sentence
    dtype: str | None  # as saved
    quantization: str  # as saved: none, int8, fp8, nf4, or another format's name
    vocab_size: int
    max_positions: int
    eos_token_ids: tuple[int, ...]
    shards: tuple[Path, ...] = ()  # none for random weights, or for `plan` without the files
    file_bytes: int = 0  # of the weights; 0 where they are not at hand
    # Of a quantized checkpoint: each matrix's format, by its name.
    formats: dict[str, OwnFormat] = field(default_factory=dict)
    outline: Outline | None = None  # only for `plan`, and only where there is no `architecture`
    adapters: tuple[Adapter, ...] = ()
    fingerprint: str = ""  # of the config, tokenizer and weights, but no adapter; empty for `plan`
    options_apart: bool = False  # the quantization options are from a file beside config.json
    generation: GenerationDefaults = field(default_factory=GenerationDefaults)
    trusted: bool = False  # --trust_checkpoint
    note: str = ""  # for the plan to show

    @property
    def is_quantized(self) -> bool:
        return self.quantization != DENSE.name

    @cached_property
    def denormal_share(self) -> float:
        """The most of a matrix's norm that is denormal in float16. This samples every matrix."""
        return denormal_share(read_headers(self.shards), self.formats)

    @property
    def beyond_torch(self) -> str:
        """What to do if it is `unsupported`. Recent versions of vLLM lack bitsandbytes."""
        if self.architecture and saved_method(self.config) == "bitsandbytes":
            return "Serve the model that it was made from, with --quantization nf4 or int8."
        return USE_VLLM


def open_checkpoint(settings: Settings, *, need_weights: bool = True) -> Checkpoint:
    """Download and check the model. Without `need_weights`, only `config.json` is needed."""
    try:
        return _open(settings, need_weights)
    except OSError as error:
        raise unreadable(Path(error.filename or settings.model_dir), error) from None


def _open(settings: Settings, need_weights: bool) -> Checkpoint:
    is_enough = not (need_weights or settings.model_revision)
    if is_enough and (shapes := shipped.shipped_shapes(settings.model_id or "")):
        local = replace(settings, model_id=None, model_dir=str(shapes))
        return replace(_open(local, need_weights), note=shipped.NOTE)
    folder = config_folder(settings)
    checkpoint = _describe(folder, settings)
    adapters = find_adapters(settings, folder, checkpoint.architecture, need_weights)
    checkpoint = replace(checkpoint, adapters=adapters)
    if not need_weights:
        return _with_sizes(checkpoint, settings)
    if checkpoint.unsupported and settings.backend == "torch":
        raise StartupError(f"{checkpoint.unsupported} {checkpoint.beyond_torch}")

    tokenizer_folder = download(settings, folder)
    check_small_files(folder, tokenizer_folder)
    eos_token_ids = checkpoint.eos_token_ids
    if (path := folder / "generation_config.json").exists():
        eos_token_ids += read_eos_token_ids(read_json(path), path.name, checkpoint.vocab_size)
    checkpoint = replace(
        checkpoint,
        tokenizer_folder=tokenizer_folder,
        generation=read_generation_defaults(settings, folder),
        eos_token_ids=tuple(dict.fromkeys(eos_token_ids)),
    )
    if settings.load_format == "dummy":
        return replace(_with_formats(checkpoint, None), fingerprint=_fingerprint(checkpoint, {}))
    return _with_weights(checkpoint)


def _describe(folder: Path, settings: Settings) -> Checkpoint:
    config = read_json(folder / "config.json")
    family = read_family(config)
    refuse_mlx(config)
    stated = options_in_config(config)
    if options := stated or options_in_files(folder):
        config |= {"quantization_config": options}
    require_known_fields(config, settings.trust_checkpoint)
    if section(config, "auto_map") and not (settings.trust_remote_code or is_built_in(family)):
        raise StartupError(
            f"The model family {family!r} needs remote code from the checkpoint (auto_map). "
            "Read that code, then pass --trust_remote_code to run it on the vLLM backend."
        )

    architecture = unsupported = None
    try:
        if _runs_own_code(config, settings):
            raise UnsupportedError("a checkpoint's own modelling code (auto_map)")
        architecture = read_architecture(config)
        require_own_format(config)
    except UnsupportedError as error:
        unsupported = _not_implemented(error)

    facts = read_facts(config)
    vocab_size = count(facts, "vocab_size")
    return Checkpoint(
        folder=folder,
        tokenizer_folder=folder,
        config=config,
        family=family,
        architecture=architecture,
        unsupported=unsupported,
        dtype=read_dtype(facts),
        quantization=saved_format(config),
        vocab_size=vocab_size,
        # vLLM also assumes 2,048 for a family that states no length.
        max_positions=read_context_length(facts, settings.max_model_len or 2048),
        eos_token_ids=read_eos_token_ids(facts, "config.json", vocab_size),
        options_apart=bool(options and not stated),
        trusted=settings.trust_checkpoint,
    )


def _runs_own_code(config: dict[str, Any], settings: Settings) -> bool:
    return settings.trust_remote_code and "AutoModelForCausalLM" in section(config, "auto_map")


def _not_implemented(error: UnsupportedError) -> str:
    return f"The torch backend does not implement {error}."


def _with_formats(checkpoint: Checkpoint, tensors: Headers | None) -> Checkpoint:
    if not checkpoint.architecture or checkpoint.unsupported:
        return checkpoint
    try:
        formats = saved_formats(checkpoint.architecture, checkpoint.config, tensors)
    except UnsupportedError as error:
        return replace(checkpoint, unsupported=_not_implemented(error))
    return replace(checkpoint, formats=formats)


def _with_sizes(checkpoint: Checkpoint, settings: Settings) -> Checkpoint:
    """What the config tells of the weights, and the files too if they are all at hand."""
    tensors = None
    with suppress(StartupError):
        shards = find_shards(checkpoint.folder)
        for shard in shards:
            read_start(shard, 64)  # a placeholder's size says nothing
        checkpoint = replace(checkpoint, file_bytes=sum(shard.stat().st_size for shard in shards))
        tensors = read_headers(shards)
        checkpoint = replace(checkpoint, shards=shards)
    foreign = not checkpoint.architecture and not _runs_own_code(checkpoint.config, settings)
    if foreign and is_built_in(checkpoint.family):
        checkpoint = replace(checkpoint, outline=read_outline(checkpoint.config))
    return _with_formats(checkpoint, tensors)


def _with_weights(checkpoint: Checkpoint) -> Checkpoint:
    shards = find_shards(checkpoint.folder)
    tensors = read_headers(shards)
    checkpoint = _with_formats(checkpoint, tensors)
    if (model := checkpoint.architecture) and not checkpoint.unsupported:
        formats = checkpoint.formats
        check_tensors(checkpoint.folder, tensors, model, checkpoint.quantization, formats)
        checkpoint = replace(checkpoint, formats=with_orders(formats, tensors))
    else:
        check_index(checkpoint.folder, tensors)
    embeddings = (tensor for name, (_, tensor) in tensors.items() if "embed" in name)
    return replace(
        checkpoint,
        shards=shards,
        fingerprint=_fingerprint(checkpoint, tensors),
        file_bytes=sum(shard.stat().st_size for shard in shards),
        dtype=checkpoint.dtype or next((FLOATS.get(tensor.dtype) for tensor in embeddings), None),
    )


def _fingerprint(checkpoint: Checkpoint, tensors: Headers) -> str:
    text = text_facts(checkpoint.tokenizer_folder, checkpoint.eos_token_ids)
    return fingerprint(checkpoint.config | text, tensors)
