"""The keys of `--api_key` and `--api_keys_file`."""

import hashlib
import os
import re
from pathlib import Path

from ayaserver import logs, textfiles
from ayaserver.api.callers import UNNAMED, Caller
from ayaserver.errors import StartupError

_FILE_BYTES = 2**20
_LINE = re.compile(r"([\w.@-]{1,64})\s*:\s*([!-~]+)(?:\s+([+-]?[0-9]{1,18}))?")


class Keys:
    """Keys are looked up by their hashes, so the time taken tells nothing of them."""

    def __init__(self, key: str | None, file: str | None) -> None:
        self._unnamed = {_hash(key.encode()): UNNAMED} if key else {}
        self._file = file
        self._version = _version(file) if file else None
        self._named = _read(file) if file else {}
        if file and not self._named:
            raise StartupError(f"--api_keys_file {file} holds no key. Write lines of NAME:KEY.")

    def find(self, key: bytes) -> Caller | None:
        if self._file and (version := _version(self._file)) != self._version:
            self._version = version
            try:
                self._named = _read(self._file)
                logs.event("keys reread", keys=len(self._named))
            except StartupError as error:
                logs.log.warning("The earlier keys stay in force. %s", error)
        return self._named.get(_hash(key)) or self._unnamed.get(_hash(key))


def _version(file: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)  # through links: Kubernetes updates a Secret by swapping one
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(file: str) -> dict[bytes, Caller]:
    """No message quotes a line, since it may hold a key."""
    try:
        with Path(file).open("rb") as stream:
            data = stream.read(_FILE_BYTES + 1)
    except OSError as error:
        raise StartupError(f"--api_keys_file {file} cannot be read: {error.strerror}.") from None
    if len(data) > _FILE_BYTES:
        raise StartupError(f"--api_keys_file {file} is over 1 MiB. Is it the right file?")
    callers: dict[bytes, Caller] = {}
    text = textfiles.decode(data, f"--api_keys_file {file}")
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        where = f"Line {number} of --api_keys_file {file}"
        if not (match := _LINE.fullmatch(line)):
            raise StartupError(
                f"{where} is not NAME:KEY, with perhaps a space and a priority. A name has up to "
                "64 letters, digits and . @ _ -, and a key is printable ASCII without spaces."
            )
        caller = Caller(match[1], int(match[3] or 0))
        if callers.setdefault(_hash(match[2].encode()), caller) != caller:
            raise StartupError(f"{where} repeats an earlier key. Give each line its own.")
    return callers


def _hash(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
