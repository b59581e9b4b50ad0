"""Which model answers a line, by a fingerprint that is known before the line is sent."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from ayaserver.batch.digests import digest
from ayaserver.batch.lines import Line


@dataclass(frozen=True)
class Models:
    fingerprints: dict[str, str]  # by served name. The first answers a line that names none
    is_exact: bool = True  # else they stand for names alone, and replies do not carry them
    max_model_len: int | None = field(default=None, compare=False)  # replicas may differ

    @classmethod
    def listed(cls, entries: list[dict[str, Any]]) -> "Models":
        """From `GET /v1/models`. Of another program's model, vLLM's `root` is all there is."""
        length = entries[0].get("max_model_len") if entries else None
        if entries and all(entry.get("system_fingerprint") for entry in entries):
            given = {str(entry["id"]): str(entry["system_fingerprint"]) for entry in entries}
            return cls(given, max_model_len=length)
        names = {str(e["id"]): f"name_{digest(e['id'], e.get('root')):020x}" for e in entries}
        return cls(names, is_exact=False, max_model_len=length)

    def mark(self, line: Line) -> None:
        default = next(iter(self.fingerprints), "")
        found = self.fingerprints.get(str(line.body.get("model") or default))
        line.is_served, line.max_model_len = found is not None, self.max_model_len
        line.fingerprint = found or f"unlisted_{self.fingerprints.get(default, '')}"


class Runner(Protocol):
    """A place where lines are run."""

    async def models(self) -> Models:
        """This loads no model."""

    async def start(self) -> None: ...

    async def answer(self, line: Line) -> tuple[int, Any]:
        """A status and a body. What is no fault of the line is waited out, or ends the run."""
