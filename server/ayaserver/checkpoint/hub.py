"""Downloading a model from the Hugging Face Hub: only the files that serving reads."""

import glob
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import disable_progress_bars, logging

from ayaserver.checkpoint.chat_template import NAMED_TEMPLATES, TEMPLATE_FILES, TOKENIZER_FILES
from ayaserver.checkpoint.peft import refuse_lone_adapter
from ayaserver.checkpoint.shards import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    INDEX,
    SINGLE,
    no_safetensors,
    shard_names,
)
from ayaserver.errors import StartupError
from ayaserver.logs import event, log, redact
from ayaserver.progress import polled_progress
from ayaserver.units import MIB, readable

_FAILURES = (OSError, errors.HTTPError, RuntimeError, ValueError)


def fetch_config(model_id: str, revision: str | None) -> Path:
    """Return the folder in the cache that holds this revision's `config.json`."""
    _prepare_client()
    with _explained(model_id, revision):
        return Path(hub.hf_hub_download(model_id, "config.json", revision=revision)).parent


def fetch_adapter(model_id: str, revision: str | None, *, weights: bool) -> Path:
    """Return the folder in the cache that holds an adapter from a repository of its own."""
    _prepare_client()
    try:
        folder = Path(hub.hf_hub_download(model_id, ADAPTER_CONFIG, revision=revision)).parent
    except errors.RevisionNotFoundError:
        raise StartupError(
            f"The adapter {model_id} has no revision {revision!r}. Check --lora_modules."
        ) from None
    except _FAILURES as error:
        raise StartupError(
            f"The adapter {model_id} is not a folder, and the Hub gave no {ADAPTER_CONFIG} for it "
            f"({type(error).__name__}). Check --lora_modules, the network and HF_TOKEN."
        ) from None
    fetch_own_adapter(model_id, folder, weights=weights)
    if weights:
        with _explained(model_id, folder.name):
            listed = _list_files(model_id, folder.name)
            for name in listed:
                if name in TEMPLATE_FILES or name.startswith(NAMED_TEMPLATES):
                    hub.hf_hub_download(model_id, name, revision=folder.name)
        if not listed:
            fetch_if_present(model_id, folder, TEMPLATE_FILES)
    return folder


def fetch_if_present(model_id: str, folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with _explained(model_id, folder.name), suppress(errors.EntryNotFoundError):
            hub.hf_hub_download(model_id, name, revision=folder.name)


def fetch_own_adapter(model_id: str, folder: Path, *, weights: bool) -> None:
    """Add the repository's adapter to its folder, if it has one."""
    with _explained(model_id, folder.name), suppress(errors.EntryNotFoundError):
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)[: 1 + weights]:
            hub.hf_hub_download(model_id, name, revision=folder.name)


def fetch_files(model_id: str, folder: Path, *, weights: bool, tokenizer: bool, code: bool) -> None:
    """Add files to a folder from `fetch_config`."""
    commit = folder.name  # so that a push during the download cannot mix two revisions
    with _explained(model_id, commit):
        if not (sizes := _list_files(model_id, commit)):
            return
        if weights:
            refuse_lone_adapter(model_id, sizes)
        names = ["generation_config.json", *(TOKENIZER_FILES if tokenizer else ())]
        names += [name for name in sizes if tokenizer and name.startswith(NAMED_TEMPLATES)]
        names += [name for name in sizes if code and name.endswith(".py")]
        if tokenizer and "tokenizer.json" not in sizes:
            return  # the caller reports this, before gigabytes have been fetched in vain
        if weights and ADAPTER_CONFIG in sizes and not (folder / ADAPTER_CONFIG).exists():
            raise StartupError(f"Cannot download the adapter of {model_id}. Start again.")
        if weights and SINGLE in sizes:
            names.append(SINGLE)
        elif weights and INDEX in sizes:
            names += shard_names(Path(hub.hf_hub_download(model_id, INDEX, revision=commit)))
        elif weights:
            raise no_safetensors(model_id, sizes)
        absent = [name for name in names if name in sizes and not (folder / name).exists()]
        if absent:
            _download(model_id, folder, {name: sizes[name] for name in absent})


def _prepare_client() -> None:
    # The client would take a part of such a password for the host or the port, and quote that.
    if not re.fullmatch(r"(?i)(https?://[^/?#\s]*@)?[^@]*", hub.constants.ENDPOINT):
        raise StartupError(
            "HF_ENDPOINT must read https://USER:PASSWORD@HOST, with any space, /, ? or # in the "
            "password percent-encoded."
        )
    # Its warnings quote URLs, so they go through our log, which hides passwords.
    logging.get_logger().handlers.clear()
    logging.enable_propagation()
    disable_progress_bars()  # they redraw with carriage returns, which garbles a pod's log


def _list_files(model_id: str, commit: str) -> dict[str, int]:
    """Each file's size. Empty if the Hub is out of reach, so that a full cache is enough."""
    try:
        info = hub.model_info(model_id, revision=commit, files_metadata=True, timeout=30)
    except (errors.OfflineModeIsEnabled, errors.HTTPError) as error:
        reason = str(error).partition("\n")[0]
        log.warning("The Hub gave no list of files (%s), so only the cache is used", reason)
        return {}
    return {file.rfilename: file.size or 0 for file in info.siblings or []}


def _download(model_id: str, folder: Path, sizes: dict[str, int]) -> None:
    total, free = sum(sizes.values()), shutil.disk_usage(folder).free
    if total > free:
        raise StartupError(
            f"Not enough disk space: {model_id} needs {readable(total)} more, and {folder} has "
            f"{readable(free)} free. Raise the pod's ephemeral storage, or point HF_HOME at a "
            "larger volume."
        )
    event(f"Downloading {readable(total)}", model=model_id, files=len(sizes))
    blobs = folder.parent.parent / "blobs"
    before = _stored(blobs)
    with polled_progress(
        "Downloading", total // MIB, "mib", lambda: max(0, _stored(blobs) - before) // MIB
    ):
        # One file at a time, since each takes buffers out of the pod's memory.
        patterns = [glob.escape(name) for name in sizes]
        hub.snapshot_download(
            model_id, revision=folder.name, allow_patterns=patterns, max_workers=1
        )


def _stored(blobs: Path) -> int:
    size = 0
    for path in blobs.glob("*"):
        with suppress(FileNotFoundError):  # a file is renamed when it is complete
            size += path.stat().st_size
    return size


@contextmanager
def _explained(model_id: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError:
        raise StartupError(
            f"--model_id {model_id!r} is not a Hub name such as CohereLabs/aya-expanse-8b. "
            "For a folder, use --model_dir."
        ) from None
    except errors.GatedRepoError:
        token = "the token has no access to it" if hub.get_token() else "no token is set"
        raise StartupError(
            f"{model_id} is a gated model, and {token}. Accept its licence at "
            f"https://huggingface.co/{model_id}, and set HF_TOKEN to a token of that account."
        ) from None
    except errors.RevisionNotFoundError:
        raise StartupError(
            f"{model_id} has no revision {revision!r}. "
            "Check --model_revision and --tokenizer_revision."
        ) from None
    except errors.RepositoryNotFoundError:
        raise StartupError(
            f"{model_id} was not found on the Hub. Check the name; a private model needs HF_TOKEN."
        ) from None
    except errors.RemoteEntryNotFoundError:
        with suppress(OSError, errors.HTTPError):
            if hub.file_exists(model_id, ADAPTER_CONFIG, revision=revision):
                refuse_lone_adapter(model_id, [ADAPTER_CONFIG])
        raise StartupError(
            f"{model_id} has no config.json on the Hub. Use a model in transformers' format."
        ) from None
    except _FAILURES as error:
        reason = " ".join(redact(str(error.__cause__ or error)).split()).rstrip(".")
        raise StartupError(
            f"Cannot download {model_id}: {reason}. Check the network, HF_TOKEN, "
            "and that HF_HOME is writable and has room; or use --model_dir."
        ) from None
