"""Writes a message, whole or as events, and errors."""

from typing import Any

import msgspec

from ayaserver.api.openai.blocks import Block, BlockWriter
from ayaserver.api.openai.writer import named_event
from ayaserver.errors import RequestError

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
# The type of a block's deltas, and the field that holds their text.
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


def error_body(error: RequestError) -> dict[str, Any]:
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, usual)
    return {"type": "error", "error": {"type": kind, "message": str(error)}}


class MessageWriter(BlockWriter):
    def failure(self, error: RequestError) -> bytes:
        return named_event("error", error=error_body(error)["error"])

    def _reply(self) -> dict[str, Any]:
        return {
            "id": self._context.id,
            "type": "message",
            "role": "assistant",
            "model": self._context.model,
            "system_fingerprint": self._context.system_fingerprint,
            "content": list(map(_content, self._blocks)),
            **self._stop(),
            "usage": self._usage(),
        }

    def _start(self) -> bytes:
        return named_event("message_start", message=self._reply())

    def _open(self, block: Block) -> bytes:
        return named_event("content_block_start", index=block.index, content_block=_content(block))

    def _grow(self, block: Block, piece: str) -> bytes:
        kind, field = _DELTAS[block.kind]
        delta = {"type": kind, field: piece}
        return named_event("content_block_delta", index=block.index, delta=delta)

    def _close(self, block: Block) -> bytes:
        return named_event("content_block_stop", index=block.index)

    def _end(self) -> bytes:
        stop = named_event("message_delta", delta=self._stop(), usage=self._usage())
        return stop + named_event("message_stop")

    def _stop(self) -> dict[str, Any]:
        reason, matched = self._last.finish_reason, self._last.stop_string
        if reason == "stop" and matched:
            return {"stop_reason": "stop_sequence", "stop_sequence": matched}
        return {"stop_reason": reason and _STOP_REASONS[reason], "stop_sequence": None}

    def _usage(self) -> dict[str, Any]:
        """Anthropic's `input_tokens` leaves out those from the cache."""
        usage = self._context.usage()
        return {
            "input_tokens": usage.prompt_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.generated_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }


def _content(block: Block) -> dict[str, Any]:
    if call := block.call:
        arguments = msgspec.Raw(block.text or "{}")
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}
