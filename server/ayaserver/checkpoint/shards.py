"""Finding the safetensors shards, and checking their headers before any weight is read."""

import os
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open

from ayaserver.checkpoint.files import read_json, read_start
from ayaserver.errors import StartupError

INDEX, SINGLE = "model.safetensors.index.json", "model.safetensors"
ADAPTER_WEIGHTS, ADAPTER_CONFIG = "adapter_model.safetensors", "adapter_config.json"
PICKLES = (".bin", ".pt", ".pth", ".ckpt")
READ_THREADS = 16  # small reads mostly wait, above all on a network volume
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_NUMBERED = re.compile(r"(.+)-(\d{5})-of-(\d{5})\.safetensors")


class TensorHeader(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]

    @property
    def nbytes(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


Headers = dict[str, tuple[Path, TensorHeader]]


def shard_names(index: Path) -> list[str]:
    weight_map = read_json(index).get("weight_map")
    names = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise StartupError(
            f"{index} has no weight_map from tensors to files beside it. Download it again."
        )
    return sorted(set(names))


def no_safetensors(where: object, names: Iterable[str]) -> StartupError:
    others = sorted(name for name in names if name.endswith((*PICKLES, ".gguf")))
    if others:
        return StartupError(
            f"{where} has weights only in a format that is not read ({others[0]}). "
            "Use the model's safetensors version, or convert it with transformers' save_pretrained."
        )
    return StartupError(
        f"{where} has no safetensors weights. "
        "Download the whole model, or pass --load_format dummy for random weights."
    )


def find_shards(folder: Path) -> tuple[Path, ...]:
    """Choose files in transformers' order: the single file, else those that the index lists."""
    present = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if SINGLE in present:
        names = [SINGLE]
    elif INDEX in present:
        names = shard_names(folder / INDEX)
    else:
        others = (name for name in present if name != ADAPTER_WEIGHTS)
        names = [name for name in others if name.endswith(".safetensors")]
        if series := next(filter(None, map(_NUMBERED.fullmatch, names)), None):
            stem, _, total = series.groups()
            names = [f"{stem}-{n + 1:05}-of-{total}.safetensors" for n in range(int(total))]
    if not names:
        raise no_safetensors(folder, present)
    if missing := [name for name in names if name not in present]:
        raise StartupError(
            f"{folder} is missing {len(missing)} of {len(names)} shards: {some(missing)}. "
            "Download the model again, and check that the disk is not full."
        )
    return tuple(folder / name for name in names)


def read_headers(shards: Iterable[Path]) -> Headers:
    tensors: Headers = {}
    for shard in shards:
        for name, tensor in _read_header(shard).items():
            if name in tensors:
                raise StartupError(
                    f"The tensor {name} is in both {tensors[name][0]} and {shard}. "
                    "The folder mixes checkpoints: download the model into an empty one."
                )
            tensors[name] = shard, tensor
    return tensors


def _read_header(shard: Path) -> dict[str, TensorHeader]:
    def damaged(how: str) -> StartupError:
        return StartupError(
            f"{shard} is {how}. Download it again, and check that the disk is not full."
        )

    start, size = read_start(shard, 64), shard.stat().st_size
    data_start = 8 + int.from_bytes(start[:8], "little")
    if size > 8 and data_start > _MAX_HEADER_BYTES:
        raise damaged(f"not a safetensors file: it starts with {start[:16]!r}")
    if size < data_start:
        raise damaged(f"truncated: it ends inside its header, after {size:,} bytes")
    try:
        header = msgspec.json.decode(read_start(shard, data_start)[8:], type=dict)
        header.pop("__metadata__", None)
        tensors = msgspec.convert(header, dict[str, TensorHeader])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(f"not a safetensors file: its header is broken ({error})") from None
    expected = data_start + max((tensor.data_offsets[1] for tensor in tensors.values()), default=0)
    if size != expected:
        how = "truncated" if size < expected else "too long"
        raise damaged(f"{how}: it has {size:,} bytes, and its header says {expected:,}")
    try:
        safe_open(shard, "numpy")  # checks each tensor's extent against its shape
    except SafetensorError as error:
        raise damaged(f"not a safetensors file: its header is broken ({error})") from None
    return tensors


def read_spans(
    shard: Path, tensor: TensorHeader, spans: Iterable[tuple[int, int]]
) -> Iterator[bytes]:
    """Parts of a tensor as it is stored, each given by its first byte and its length."""
    with shard.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # no reading ahead
        start = 8 + int.from_bytes(file.read(8), "little") + tensor.data_offsets[0]
        for offset, length in spans:
            yield os.pread(file.fileno(), length, start + offset)


def check_index(folder: Path, tensors: Container[str]) -> None:
    """Require the tensors that the index lists, which is all that is known of other families."""
    if (folder / INDEX).exists() and not (folder / SINGLE).exists():
        listed = read_json(folder / INDEX)["weight_map"]
        if missing := [name for name in listed if name not in tensors]:
            raise StartupError(
                f"The weights in {folder} lack tensors {some(missing)}, which {INDEX} lists. "
                "Download the model again."
            )


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
