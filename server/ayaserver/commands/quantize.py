"""`ayaserver quantize`: write a smaller checkpoint, all or nothing."""

import fcntl
import glob
import os
import secrets
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError

from ayaserver.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ayaserver.errors import StartupError
from ayaserver.loading.save import save_quantized
from ayaserver.logs import event, stage
from ayaserver.models.weights import stored_weights
from ayaserver.planning.memory import Footprint
from ayaserver.progress import progress
from ayaserver.settings import Settings
from ayaserver.units import ITEMSIZE, readable


def run(settings: Settings) -> int:
    assert settings.output_dir, "the parser requires it"
    output = Path(os.path.expanduser(settings.output_dir)).resolve()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that we clean up
    with _all_or_nothing(output) as folder:
        with stage("checkpoint"):
            checkpoint = open_checkpoint(settings)
        asked = checkpoint.dtype if settings.dtype == "auto" else settings.dtype
        dtype = asked if asked and asked in ITEMSIZE else "float32"
        size = _require_room(checkpoint, settings.quantization, dtype, folder)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        assert checkpoint.architecture
        tensors = len(stored_weights(checkpoint.architecture))
        with stage("quantize"), progress("Quantizing", tensors, "tensors") as advance:
            save_quantized(checkpoint, settings.quantization, dtype, device, folder, advance)
    print(f"Wrote {output}: {readable(size)}, from {readable(checkpoint.file_bytes)}.")
    return 0


def _require_room(checkpoint: Checkpoint, quantization: str, dtype: str, folder: Path) -> int:
    if checkpoint.is_quantized:
        raise StartupError(
            f"{checkpoint.folder} is already quantized ({checkpoint.quantization}). Serve it as it "
            "is, or quantize the original weights."
        )
    if checkpoint.unsupported or not checkpoint.architecture:
        raise StartupError(
            f"quantize covers what the torch backend serves. {checkpoint.unsupported}"
        )
    size = Footprint(checkpoint.architecture, ITEMSIZE[dtype], quantization, 0).weights
    if size > (free := shutil.disk_usage(folder).free):
        raise StartupError(
            f"The result takes {readable(size)}, and {folder.parent} has {readable(free)} free. "
            "Free some space, or choose another --output_dir."
        )
    return size


@contextmanager
def _all_or_nothing(output: Path) -> Iterator[Path]:
    """Yield a folder beside `output`, which takes its name only when all went well."""
    scratch = output.parent / f".{output.name}.partial-{secrets.token_hex(4)}"
    try:
        if output.is_mount():
            raise StartupError(f"{output} is a mount point. Name a new folder inside it.")
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise StartupError(f"{output} already holds something. Choose a new --output_dir.")
        _remove_abandoned(output)
        scratch.mkdir(parents=True)
        with _opened(scratch) as descriptor:
            with suppress(OSError):  # a file system without locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield scratch
            scratch.replace(output)
    except (OSError, SafetensorError) as error:
        raise StartupError(
            f"{output} cannot be written: {error}. Choose another --output_dir."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(output: Path) -> None:
    """A run holds a lock on its folder, which ends with it however it is killed."""
    for folder in output.parent.glob(f".{glob.escape(output.name)}.partial-{'[0-9a-f]' * 8}"):
        with suppress(OSError), _opened(folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
            event("removed what a killed run left", folder=str(folder))


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
