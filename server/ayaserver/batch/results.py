"""The output file, which is also the only record of what is done.

Each result is appended in one write, under an id that holds the digest of its input line.
"""

import codecs
import fcntl
import os
import re
from contextlib import suppress
from typing import Any

import msgspec

from ayaserver.batch.lines import Line, digest
from ayaserver.errors import StartupError

_ID = re.compile(r"batch_req_([0-9a-f]{20})")
_START = b'{"id":"batch_req_'


class _Result(msgspec.Struct):
    custom_id: str | int | None
    response: msgspec.Raw
    id: str = ""
    error: Any = None


class ResultFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self.earlier: set[int] = set()  # results that no line of the input has claimed yet
        self._earlier_failures: set[int] = set()
        self.written = self.failed = self.failed_before = 0
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            if os.path.exists(path) and not os.path.isfile(path):
                raise StartupError(f"--output {path} must be a file, to resume from.")
            self._file = open(path, "a+b")  # noqa: SIM115
            self._lock()
            self._resume()
        except OSError as error:
            raise self._unwritable(error) from None

    def claim(self, line: Line) -> bool:
        """Whether an earlier run has answered this line."""
        for key in (line.digest, digest(line.custom_id)) if self.earlier else ():
            if key in self.earlier:
                self.earlier.remove(key)
                self.failed_before += key in self._earlier_failures
                return True
        return False

    def add_reply(self, line: Line, status: int, body: Any) -> None:
        error = body.get("error") if status != 200 else None
        response = {"status_code": status, "request_id": body.get("id", ""), "body": body}
        self._add(line, response, error and (error.get("code"), error.get("message")))

    def add_fault(self, line: Line) -> None:
        assert line.fault
        self._add(line, None, (line.fault.code, str(line.fault)))

    def sync(self) -> None:
        """A killed process loses nothing without this, but a lost machine would."""
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise self._unwritable(error) from None

    def close(self) -> None:
        with suppress(OSError):  # a write that failed was reported then
            self._file.close()

    def _add(self, line: Line, response: object, problem: tuple[Any, Any] | None) -> None:
        error = problem and {
            "code": problem[0] or "invalid_value",
            "message": f"Line {line.number}: {problem[1]}",
            "line": line.number,
        }
        names = {"id": f"batch_req_{line.digest:020x}", "custom_id": line.custom_id}
        data = msgspec.json.encode(names | {"response": response, "error": error})
        for separator in "\x85\u2028\u2029":  # `str.splitlines` takes these for line ends
            data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
        try:
            self._file.write(data + b"\n")
            self._file.flush()
        except OSError as failure:
            raise self._unwritable(failure) from None
        self.written += 1
        self.failed += bool(error)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(f"Another run is writing to --output {self._path}.") from None
        except OSError:
            pass  # some network file systems have no locks

    def _resume(self) -> None:
        self._file.seek(0)
        length, data = 0, b"\n"
        for number, data in enumerate(self._file, 1):
            try:
                if text := data.removeprefix(codecs.BOM_UTF8).strip():
                    result = msgspec.json.decode(text, type=_Result)
                    ours = _ID.fullmatch(result.id)
                    key = int(ours[1], 16) if ours else digest(result.custom_id)
                    self.earlier.add(key)
                    if result.error:
                        self._earlier_failures.add(key)
            except ValueError:
                is_unfinished = b"\n" not in data and b"\r" not in data
                if is_unfinished and (self.earlier or _is_torn(data)):
                    self._file.truncate(length)
                    return
                raise StartupError(
                    f"Line {number} of --output {self._path} is not a batch's result, so the file "
                    "was left alone. Name another file, or remove that line. If you edited the "
                    "file, save it as UTF-8, with LF or CRLF at the end of each line."
                ) from None
            length += len(data)
        if not data.endswith(b"\n"):
            self._file.write(b"\n")
            self._file.flush()

    def _unwritable(self, error: OSError) -> StartupError:
        return StartupError(
            f"--output {self._path} cannot be written: {error.strerror}. Mend that and start "
            "again: what is in the file is kept."
        )


def _is_torn(data: bytes) -> bool:
    """Whether this is the start of a result. A machine that lost power may leave zeros."""
    return _START.startswith(data.rstrip(b"\0")[: len(_START)])
