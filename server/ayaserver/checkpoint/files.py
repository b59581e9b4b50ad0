"""Reading a checkpoint's small files, and naming the ways in which they arrive damaged."""

import codecs
import json
from pathlib import Path
from typing import Any

import msgspec

from ayaserver import textfiles
from ayaserver.errors import StartupError

_LFS_POINTER = b"version https://git-lfs"


def read_start(path: Path, size: int = -1) -> bytes:
    """Return up to `size` bytes of a file that is present, readable and not a placeholder."""
    try:
        with path.open("rb") as file:
            content = file.read(size)
    except FileNotFoundError:
        if path.is_symlink():
            raise StartupError(
                f"{path} is a broken link to {path.readlink()}. "
                "Copy the model with its links followed (cp -rL), or mount their target too."
            ) from None
        raise StartupError(f"{path} is missing. Download the model again.") from None
    except OSError as error:
        raise unreadable(path, error) from None
    if content.startswith(_LFS_POINTER):
        raise StartupError(
            f"{path} is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull` in that folder, or download the model with `hf download`."
        )
    return content


def unreadable(path: Path, error: OSError) -> StartupError:
    return StartupError(
        f"Cannot read {path}: {error.strerror}. "
        "Check the volume, and that the server's user may read it."
    )


def read_json(path: Path) -> dict[str, Any]:
    data = read_start(path)
    try:
        content = json.loads(textfiles.decode(data, path))
    except StartupError as error:  # also where a download ends inside a character
        raise StartupError(f"{error} If you did not edit it, download it again.") from None
    except (ValueError, RecursionError) as error:
        raise _broken(path, error) from None
    if not isinstance(content, dict):
        raise _broken(path, "it holds no object")
    return content


def check_plain_json(path: Path) -> None:
    """Refuse what transformers, tokenizers or vLLM would later fail on without naming the file."""
    content = read_start(path)
    if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise StartupError(
            f"{path} starts with a byte-order mark, which the Hugging Face libraries cannot read. "
            "Save it as UTF-8 without one."
        )
    try:
        msgspec.json.decode(content, type=dict[str, msgspec.Raw])  # quick on a large tokenizer
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        read_json(path)  # says what is wrong, or accepts Infinity as transformers does


def _broken(path: Path, reason: object) -> StartupError:
    return StartupError(f"{path} is not valid JSON: {reason}. Correct it, or download it again.")
