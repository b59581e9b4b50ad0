"""Who is calling, as their API key says."""

import hashlib
import json
from contextvars import ContextVar
from typing import NamedTuple


class Caller(NamedTuple):
    name: str = ""
    most_urgent: int | None = None

    def priority(self, asked: int | None) -> int:
        return (asked or 0) if self.most_urgent is None else max(asked or 0, self.most_urgent)

    def salt(self, asked: str) -> str:
        """No salt of one key equals a salt of another."""
        both = json.dumps([self.name, asked]).encode()
        return hashlib.sha256(both).hexdigest() if self.name or asked else ""


UNNAMED = Caller()
# Set by the guard for the task of each request, and so also known inside KServe's routes.
CALLER: ContextVar[Caller] = ContextVar("caller", default=UNNAMED)
