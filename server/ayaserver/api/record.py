"""What is known of one request, for its line in the log. It holds none of the request's text."""

import secrets
import time
from collections.abc import Sequence
from contextvars import ContextVar

from ayaserver import logs
from ayaserver.api.callers import CALLER
from ayaserver.api.choices import Choice
from ayaserver.api.prepare.jobs import Job
from ayaserver.errors import EngineDeadError, EngineStoppedError, GenerationError, RequestError

CLIENT_LEFT = 499  # nginx's status for it; only the log and the metrics see it
_MISDIRECTED = (401, 403, 404, 405)  # the line then helps to find the client
# For the routes that reach us through KServe, without their headers.
CLIENT_ID: ContextVar[str | None] = ContextVar("client_id", default=None)


class Record:
    def __init__(self, path: str, id_prefix: str, client_id: str | None = None) -> None:
        self.id = f"{id_prefix}-{secrets.token_hex(12)}"
        self.path = path[:200]
        client_id = client_id or CLIENT_ID.get()
        self.client_id = client_id and client_id[:128]
        self.method = self.user_agent = ""
        self.arrived = time.monotonic()
        self.caller = CALLER.get()
        self.model: str | None = None  # once it is known to be served
        self.adapter = ""
        self.priority = 0
        self.status = 200
        self.error: str | None = None
        self.ignored: Sequence[str] = ()  # the names of fields without effect
        self.prompt_tokens = self.truncated_tokens = 0
        self.choices: Sequence[Choice] = ()
        self.trace_headers: dict[str, str] = {}
        self.trace_id: str | None = None

    def fail(self, error: RequestError) -> None:
        """Keep the code alone, since a message may quote the request."""
        self.status, self.error = error.status, error.code or "invalid_value"

    def explain(self, error: Exception) -> RequestError:
        """What the client is told of `error`. A bug goes to the log instead."""
        if isinstance(error, RequestError):
            return error
        if isinstance(error, EngineStoppedError):
            return RequestError(str(error), status=503, code="shutting_down")
        if isinstance(error, EngineDeadError):
            return RequestError(str(error), status=503, code="engine_dead")
        if isinstance(error, GenerationError):
            return RequestError(str(error), status=500, code="generation_failed")
        logs.log.error("request %s failed", self.id, exc_info=error)
        message = f"The server failed. Its log has the cause, under {self.id}."
        return RequestError(message, status=500, code="internal_error")

    def start(self, job: Job, choices: Sequence[Choice]) -> None:
        self.truncated_tokens = job.truncated_tokens
        self.choices, self.prompt_tokens, self.ignored = choices, job.prompt_tokens, job.ignored

    def stages(self, now: float) -> dict[str, tuple[float, float]]:
        """When each began and ended, for the choice that answered first."""
        begun = [choice for choice in self.choices if choice.first_output_at]
        if not begun:  # only a first output tells when the queue was left, so all of it counts
            sent = min(filter(None, (choice.submitted_at for choice in self.choices)), default=0)
            return {"prepare": (self.arrived, sent), "queue": (sent, now)} if sent else {}
        first = min(begun, key=lambda choice: choice.first_output_at or now)
        answered = first.first_output_at or now
        return {
            "prepare": (self.arrived, first.submitted_at),
            "queue": (first.submitted_at, first.started_at),
            "prefill": (first.started_at, answered),
            "decode": (answered, now),
        }

    def fields(self) -> dict[str, object]:
        starts = [choice.first_output_at for choice in self.choices if choice.first_output_at]
        reasons = {choice.finish_reason or "abort" for choice in self.choices}
        now = time.monotonic()
        took = {name: round(end - start, 3) for name, (start, end) in self.stages(now).items()}
        fields = {
            "id": self.id,
            "client_id": self.client_id,
            "trace_id": self.trace_id,
            "key": self.caller.name or None,
            "adapter": self.adapter or None,
            "priority": self.priority or None,
            "path": self.path,
            "status": self.status,
            "error": self.error,
            "prompt_tokens": self.prompt_tokens,
            "truncated_tokens": self.truncated_tokens or None,
            "cached_tokens": max((choice.cached_tokens for choice in self.choices), default=0)
            or None,
            "completion_tokens": sum(choice.tokens for choice in self.choices),
            "finish_reason": ",".join(sorted(reasons)) or None,
            "queue_seconds": took.get("queue"),
            "prefill_seconds": took.get("prefill"),
            "first_token_seconds": round(min(starts) - self.arrived, 3) if starts else None,
            "seconds": round(now - self.arrived, 3),
            "ignored_fields": self.ignored or None,
        }
        if self.status in _MISDIRECTED:
            fields |= {"method": self.method or None, "user_agent": self.user_agent or None}
        return {name: value for name, value in fields.items() if value is not None}
