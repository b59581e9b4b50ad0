"""Which model answers a line, by a fingerprint that is known before the line is sent."""

from dataclasses import dataclass
from typing import Any, Protocol

from ayaserver.batch.digests import digest
from ayaserver.batch.lines import Line


@dataclass(frozen=True)
class Models:
    fingerprints: dict[str, str]  # by served name. The first answers a line that names none
    is_exact: bool = True  # else they stand for names alone, and replies do not carry them

    @classmethod
    def listed(cls, entries: list[dict[str, Any]]) -> "Models":
        """From `GET /v1/models`. Of another program's model, vLLM's `root` is all there is."""
        if entries and all(entry.get("system_fingerprint") for entry in entries):
            return cls({str(entry["id"]): str(entry["system_fingerprint"]) for entry in entries})
        names = {str(e["id"]): f"name_{digest(e['id'], e.get('root')):020x}" for e in entries}
        return cls(names, is_exact=False)

    def mark(self, line: Line) -> None:
        default = next(iter(self.fingerprints), "")
        found = self.fingerprints.get(str(line.body.get("model") or default))
        line.is_served = found is not None
        line.fingerprint = found or f"unlisted_{self.fingerprints.get(default, '')}"


class Runner(Protocol):
    """A place where lines are run."""

    async def models(self) -> Models:
        """This loads no model."""

    async def start(self) -> None: ...

    async def answer(self, line: Line) -> tuple[int, Any]:
        """A status and a body. What is no fault of the line is waited out, or ends the run."""
