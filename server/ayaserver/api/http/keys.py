"""The keys of `--api_key` and `--api_keys_file`."""

import hashlib
import json
import re
import time
from collections.abc import Iterable
from pathlib import Path

from ayaserver import logs
from ayaserver.api.callers import UNNAMED, Caller
from ayaserver.api.http.versions import file_version
from ayaserver.errors import StartupError

_FILE_BYTES = 2**20
_KEY_LENGTH = 8  # or a note such as "TODO: rotate", or a line cut short, would be a key
_MISSING_SECONDS = 1.0  # some editors remove a file before they write it
_COMMENT = re.compile(r"(?:^|\s)#")
_LINE = re.compile(r"([\w.@-]{1,64})\s*:\s*([!-~]+)(?:\s+([+-]?[0-9]{1,18}))?")


class Keys:
    """Keys are looked up by their hashes, so the time taken tells nothing of them."""

    def __init__(self, unnamed: Iterable[str], file: str | None) -> None:
        self._unnamed = {_hash(key.encode()): UNNAMED for key in unnamed}
        self._file = file
        self._named: dict[bytes, Caller] = {}
        self._version: object = None
        self._seen = time.monotonic()
        if not file:
            return
        try:
            faults = self._read(file)
        except OSError as error:
            raise StartupError(_unreadable(file, error)) from None
        if faults:
            raise StartupError(faults[0])
        if not self._named:
            raise StartupError(f"--api_keys_file {file} holds no key. Write lines of NAME:KEY.")

    def find(self, key: bytes) -> Caller | None:
        if self._file:
            self._follow(self._file)
        return self._named.get(_hash(key)) or self._unnamed.get(_hash(key))

    def _follow(self, file: str) -> None:
        try:
            if file_version(file) != self._version:
                faults = self._read(file)
                logs.event("keys reread", keys=len(self._named), faults=len(faults))
                if faults:
                    logs.log.warning("%s Only the keys on sound lines work.", faults[0])
            self._seen = time.monotonic()
        except OSError as error:
            if self._named and time.monotonic() - self._seen > _MISSING_SECONDS:
                self._named, self._version = {}, None
                logs.log.warning("%s Its keys are revoked until it can.", _unreadable(file, error))

    def _read(self, file: str) -> list[str]:
        """Put the keys of the file's sound lines in force, and return its faults."""
        version = file_version(file)
        with Path(file).open("rb") as stream:
            self._named, faults = _parse(stream.read(_FILE_BYTES + 1), f"--api_keys_file {file}")
        self._version = version
        return faults


def _parse(data: bytes, name: str) -> tuple[dict[bytes, Caller], list[str]]:
    """No message quotes a line, since it may hold a key."""
    if len(data) > _FILE_BYTES:
        return {}, [f"{name} is over 1 MiB. Is it the right file?"]
    callers: dict[bytes, Caller] = {}
    faults = []
    # What cannot be decoded fits no name and no key, and does no harm in a comment.
    text = data.decode(json.detect_encoding(data), "replace")
    for number, line in enumerate(text.splitlines(), 1):
        entry = _COMMENT.split(line, maxsplit=1)[0].strip()
        if entry and (fault := _add(entry, callers)):
            faults.append(f"Line {number} of {name} {fault}")
    return callers, faults


def _add(entry: str, callers: dict[bytes, Caller]) -> str | None:
    """Return what is wrong with the line, if its key is not added."""
    if "\ufffd" in entry:
        return "is not UTF-8. Save the file as UTF-8."
    if not (match := _LINE.fullmatch(entry)):
        return (
            "is not NAME:KEY, with perhaps a space and a priority. A name has up to 64 letters, "
            "digits and . @ _ -, and a key is printable ASCII without spaces."
        )
    if len(match[2]) < _KEY_LENGTH:
        return f"has a key under {_KEY_LENGTH} characters. Lengthen it, or start the line with #."
    caller = Caller(match[1], int(match[3] or 0))
    if callers.setdefault(_hash(match[2].encode()), caller) != caller:
        return "repeats an earlier key. Give each line its own."
    return None


def _unreadable(file: str, error: OSError) -> str:
    return f"--api_keys_file {file} cannot be read: {error.strerror}."


def _hash(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
