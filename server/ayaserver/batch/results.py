"""The results in the output, which is also the only record of what is done.

Each is appended in one write, under an id that holds the digest of its input line. Its key joins
that digest with the fingerprint of the model that gave it. A refusal's key also holds the
context's length, since a longer one may take the line.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ayaserver.api.wire import json_line
from ayaserver.batch.digests import digest
from ayaserver.batch.lines import Line
from ayaserver.batch.output import OutputFile
from ayaserver.errors import StartupError

_ID = re.compile(r"batch_req_([0-9a-f]{20})")
_START = b'{"id":"batch_req_'
# What stands in a key in place of a fingerprint.
_ANY_MODEL, _UNSERVED, _TRANSIENT = "", "unserved", "transient"
_OLD_TRANSIENT = re.compile(
    r"cannot be enforced\. (No process|Its process cannot start|.*[Tt]ry again( later)?\.$)"
)


class _Result(msgspec.Struct):
    custom_id: str | int | None
    response: Any
    id: Any = ""
    error: Any = None
    system_fingerprint: Any = None  # only where the reply's own does not say it
    max_model_len: Any = None  # only of a refusal

    @property
    def key(self) -> int | None:
        """None for another tool's result, which does not say what was asked."""
        ours = _ID.fullmatch(str(self.id))
        return digest(int(ours[1], 16), self._model()) if ours else None

    @property
    def is_transient(self) -> bool:
        """The server failed, and not the line. For a lost worker, 0.2.0 gave a 400."""
        status = _field(self.response, "status_code")
        said = str(_field(self.error, "message"))
        return status in range(500, 600) or bool(_OLD_TRANSIENT.search(said))

    def _model(self) -> Any:
        if self.is_transient:
            return _TRANSIENT
        if (status := _field(self.response, "status_code")) == 404:
            return _UNSERVED
        if status == 400 and self.system_fingerprint:
            return self.system_fingerprint, self.max_model_len
        replied = _field(_field(self.response, "body"), "system_fingerprint")
        return self.system_fingerprint or replied or _ANY_MODEL


class ResultFile:
    def __init__(self, path: str) -> None:
        self.file = OutputFile(path)
        self._earlier: dict[int | None, bool] = {}  # by key, whether it is a failure
        self._current: set[int | None] = set()  # a key for each line so far
        self.written = self.failed = self.failed_before = self.transient = self.superseded = 0
        try:
            self._earlier = {result.key: bool(result.error) for _, result in self._read()}
        except StartupError:
            self.close()
            raise

    def claim(self, line: Line) -> bool:
        """Whether an earlier run has left a current result for this line."""
        if not self._earlier:
            return False
        models = [line.fingerprint, (line.fingerprint, line.max_model_len), _ANY_MODEL]
        models += [_UNSERVED] * (not line.is_served)
        for key in (digest(each, model) for model in models for each in line.digests):
            if key in self._earlier:
                self.failed_before += self._earlier.pop(key)
                self._current.add(key)
                return True
        return False

    def add_reply(self, line: Line, status: int, body: Any) -> None:
        error = body.get("error") if status != 200 else None
        response = {"status_code": status, "request_id": body.get("id", ""), "body": body}
        unsaid: dict[str, object] = {}
        if body.get("system_fingerprint") != line.fingerprint:
            unsaid["system_fingerprint"] = line.fingerprint
        if status == 400:
            unsaid["max_model_len"] = line.max_model_len
        self._add(line, response, error and (error.get("code"), error.get("message")), **unsaid)

    def add_fault(self, line: Line) -> None:
        assert line.fault
        self._add(line, None, (line.fault.code, str(line.fault)))

    def settle(self) -> None:
        """Once each line has a result, see that the file holds just those."""
        self.file.require_in_place()
        places, count = dict.fromkeys(self._current, 0), 0
        for number, result in self._read():
            count += 1
            if (key := result.key) in places:
                places[key] = number
        if not all(places.values()):
            raise StartupError(
                f"Results were removed from --output {self.file.path} during the run. Start again "
                "to answer their lines."
            )
        if count and not places:
            raise StartupError(f"--input is empty, so --output {self.file.path} was left alone.")
        self.file.sync()
        if count > len(places):
            self.file.keep_only(set(places.values()).__contains__)
            self.superseded = count - len(places)

    def close(self) -> None:
        self.file.close()

    def _add(self, line: Line, response: object, problem: Any, **of_model: object) -> None:
        error = problem and {
            "code": problem[0] or "invalid_value",
            "message": f"Line {line.number}: {problem[1]}",
            "line": line.number,
        }
        fields: dict[str, Any] = {"id": f"batch_req_{line.digests[0]:020x}"}
        fields |= {"custom_id": line.custom_id, "response": response, "error": error, **of_model}
        self.file.append(json_line(fields) + b"\n")
        result = _Result(**fields)
        self._current.add(result.key)
        self.written += 1
        self.failed += bool(error)
        self.transient += result.is_transient

    def _read(self) -> Iterator[tuple[int, _Result]]:
        """Each result with its line's number. One that was left half written is dropped."""
        data, has_results = b"\n", False
        for number, data in enumerate(self.file, 1):
            try:
                if text := data.removeprefix(codecs.BOM_UTF8).strip():
                    yield number, msgspec.json.decode(text, type=_Result)
                    has_results = True
            except ValueError:
                is_unfinished = b"\n" not in data and b"\r" not in data
                if is_unfinished and (has_results or _is_torn(data)):
                    self.file.drop_end(len(data))
                    return
                raise StartupError(
                    f"Line {number} of --output {self.file.path} is not a batch's result, so the "
                    "file was left alone. Name another file, or remove that line. If you edited "
                    "the file, save it as UTF-8, with LF or CRLF at the end of each line."
                ) from None
        if not data.endswith(b"\n"):
            self.file.append(b"\n")


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _is_torn(data: bytes) -> bool:
    """Whether this is the start of a result. A machine that lost power may leave zeros."""
    return _START.startswith(data.rstrip(b"\0")[: len(_START)])
