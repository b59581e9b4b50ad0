"""Who is calling, as their API key says."""

import hashlib
import json
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple


class Caller(NamedTuple):
    name: str = ""
    most_urgent: int | None = None

    def priority(self, asked: int | None) -> int:
        return (asked or 0) if self.most_urgent is None else max(asked or 0, self.most_urgent)

    def salt(self, asked: str, end_user: Sequence[str] = ()) -> str:
        """Keys share no prefixes. Nor do end users, unless a salt says who shares instead."""
        users = [] if asked else end_user
        parts = [self.name, asked, users if any(users) else []]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest() if any(parts) else ""


UNNAMED = Caller()
# Set by the guard for the task of each request, and so also known inside KServe's routes.
CALLER: ContextVar[Caller] = ContextVar("caller", default=UNNAMED)
