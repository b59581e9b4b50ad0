"""The wire formats. To add one, write its reader and writer, and list it here."""

from ayaserver.api.anthropic.messages import MESSAGES
from ayaserver.api.openai.chat import CHAT
from ayaserver.api.openai.completions import COMPLETIONS
from ayaserver.api.openai.predict import PREDICT
from ayaserver.api.openai.responses.reader import RESPONSES
from ayaserver.api.wire import WireFormat

__all__ = ["BY_PATH", "CHAT", "COMPLETIONS", "MESSAGES", "PREDICT", "RESPONSES", "format_at"]

# Each is also served under the OpenAI prefix.
BY_PATH = {
    "/v1/completions": COMPLETIONS,
    "/v1/chat/completions": CHAT,
    "/v1/responses": RESPONSES,
    "/v1/messages": MESSAGES,
}


def format_at(path: str) -> WireFormat:
    """The format that a client of this path expects, also of a refusal before any route."""
    if path.startswith(("/v1/models/", "/v2/")):  # KServe's protocols
        return PREDICT
    path = path.removesuffix("/count_tokens")
    return next((each for end, each in BY_PATH.items() if path.endswith(end)), COMPLETIONS)
