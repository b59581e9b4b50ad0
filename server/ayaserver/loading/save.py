"""Writes a quantized copy of a checkpoint, which transformers and vLLM also load."""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.checkpoint.shards import ADAPTER_CONFIG, ADAPTER_WEIGHTS, INDEX
from ayaserver.formats import OWN, format_of, own
from ayaserver.layers.linear import linear_class
from ayaserver.loading.reader import Reader, slabs
from ayaserver.loading.scan import cast_and_scan, require_tied_head
from ayaserver.loading.zeros import require_content
from ayaserver.models.weights import Weight, stored_weights

SHARD_BYTES = 2 * 2**30
# The tokenizer and generation settings, an adapter, and the terms that go with the weights.
_KEPT = (
    "*token*.json",
    "*.jinja",
    "chat_template.json",
    "generation_config.json",
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    "LICENSE*",
    "NOTICE*",
)


def save_quantized(
    checkpoint: Checkpoint,
    quantization: str,
    dtype: str,
    device: torch.device,
    folder: Path,
    advance: Callable[[int], None],
) -> None:
    """Fill the empty `folder`, calling `advance` after each tensor."""
    files: dict[str, str] = {}
    shard: dict[str, Tensor] = {}
    total_bytes = 0

    def flush() -> None:
        name = f"model-{len(set(files.values())) + 1:05}.safetensors"
        save_file(shard, folder / name, {"format": "pt"})
        shutil.copymode(folder / "config.json", folder / name)  # safetensors ignores the umask
        files.update(dict.fromkeys(shard, name))
        shard.clear()

    _write_small_files(checkpoint, quantization, dtype, folder)
    for tensors in _convert(checkpoint, quantization, dtype, device, advance):
        size = sum(tensor.nbytes for tensor in tensors.values())
        if shard and size + sum(tensor.nbytes for tensor in shard.values()) > SHARD_BYTES:
            flush()
        shard |= tensors
        total_bytes += size
    flush()
    index = {"metadata": {"total_size": total_bytes}, "weight_map": files}
    (folder / INDEX).write_text(json.dumps(index, indent=2))


def _convert(
    checkpoint: Checkpoint,
    quantization: str,
    dtype: str,
    device: torch.device,
    advance: Callable[[int], None],
) -> Iterator[dict[str, Tensor]]:
    """For each weight, the tensors that stand for it."""
    reader, model = Reader(checkpoint.shards), checkpoint.architecture
    assert model, "the command refuses a checkpoint without one"
    require_tied_head(reader, checkpoint)

    def scanned(weight: Weight) -> Iterator[Tensor]:
        for rows in slabs(weight.shape):
            saved = reader.rows(weight.name, rows, device)
            yield cast_and_scan(reader, weight.name, saved, getattr(torch, dtype))
        if not checkpoint.trusted:
            require_content(reader, weight.name)

    weights = stored_weights(model)
    for weight in weights:
        linear = linear_class(own(format_of(weight, quantization, {})))
        yield linear.saved(weight.name, scanned(weight), dtype)
        advance(1)


def _write_small_files(checkpoint: Checkpoint, quantization: str, dtype: str, folder: Path) -> None:
    for source in (checkpoint.folder, checkpoint.tokenizer_folder):
        for path in (path for pattern in _KEPT for path in source.glob(pattern) if path.is_file()):
            shutil.copyfile(path, folder / path.name)
        if (templates := source / "additional_chat_templates").is_dir():
            shutil.copytree(templates, folder / templates.name, dirs_exist_ok=True)
    config = {key: value for key, value in checkpoint.config.items() if key != "torch_dtype"}
    config |= {"dtype": dtype, "quantization_config": OWN[quantization].options(dtype)}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
