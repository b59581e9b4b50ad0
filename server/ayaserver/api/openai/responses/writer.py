"""Writes a response, whole or as events. Each block is an output item."""

import itertools
import time
from collections import defaultdict
from typing import Any

import msgspec

from ayaserver.api.deltas import Delta
from ayaserver.api.openai.blocks import Block, BlockWriter
from ayaserver.api.openai.responses.body import ResponseBody, SchemaFormat, TextFormat
from ayaserver.api.openai.writer import DONE, encode, error_body, named_event, token_logprobs
from ayaserver.api.wire import ReplyContext
from ayaserver.errors import RequestError

_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_STREAMED = {
    "reasoning": "reasoning_text",
    "text": "output_text",
    "call": "function_call_arguments",
}


class ResponseWriter(BlockWriter):
    def __init__(self, body: ResponseBody, context: ReplyContext) -> None:
        super().__init__(context)
        self._head = _head(body, context)
        self._numbers = itertools.count()
        # Encoded at once, because log-probabilities take far more room as objects.
        self._unsent: list[msgspec.Raw] = []
        self._logprobs: dict[int, list[msgspec.Raw]] = defaultdict(list)  # by block

    def choice(self, answer: Delta) -> bytes:
        self._logprobs[1 if answer.reasoning else 0] = self._scored(answer)
        return super().choice(answer)

    def events(self, delta: Delta) -> bytes:
        self._unsent += self._scored(delta)
        return super().events(delta)

    def failure(self, error: RequestError) -> bytes:
        """The specification nests the event's error, and OpenAI's types do not: it is in both."""
        nested = error_body(error)
        failed = {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        return (
            self._event("error", **nested, code=error.code, message=str(error), param=error.param)
            + self._event("response.failed", response=self._reply() | failed)
            + DONE
        )

    def _reply(self) -> dict[str, Any]:
        reason, usage = self._last.finish_reason, self._context.usage()
        status = (
            "in_progress" if not reason else "incomplete" if reason == "length" else "completed"
        )
        counts = {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.generated_tokens,
        }
        items = [self._item(block, "completed") for block in self._blocks]
        if items and status != "completed":
            items[-1]["status"] = self._cut_status()
        return self._head | {
            "status": status,
            "completed_at": int(time.time()) if status == "completed" else None,
            "incomplete_details": {"reason": "max_output_tokens"} if reason == "length" else None,
            "error": None,
            "output": items,
            "usage": counts if reason else None,
        }

    def _cut_status(self) -> str:
        """Of the last item, if the answer ends early. A call that is whole can still be made."""
        return "completed" if self._blocks[-1].call and not self._last.in_call else "incomplete"

    def _item(self, block: Block, status: str) -> dict[str, Any]:
        item = {"id": self._id(block), "status": status}
        if call := block.call:
            function = {"call_id": call.id, "name": call.name, "arguments": block.text}
            return {"type": "function_call", **item, **function}
        content = [] if status == "in_progress" else [self._part(block)]
        if block.kind == "reasoning":
            return {"type": "reasoning", **item, "summary": [], "content": content}
        return {"type": "message", **item, "role": "assistant", "content": content}

    def _part(self, block: Block) -> dict[str, Any]:
        part: dict[str, Any] = {"type": _STREAMED[block.kind], "text": block.text}
        if block.kind == "text":
            part |= {"annotations": [], "logprobs": self._logprobs[block.index]}
        return part

    def _start(self) -> bytes:
        names = "response.created", "response.in_progress"
        return b"".join(self._event(name, response=self._reply()) for name in names)

    def _open(self, block: Block) -> bytes:
        item = self._item(block, "in_progress")
        events = self._event("response.output_item.added", output_index=block.index, item=item)
        if not block.call:
            events += self._about(block, "content_part.added", part=self._part(block))
        return events

    def _grow(self, block: Block, piece: str) -> bytes:
        more = {"logprobs": self._take_logprobs(block)} if block.kind == "text" else {}
        return self._about(block, f"{_STREAMED[block.kind]}.delta", delta=piece, **more)

    def _close(self, block: Block) -> bytes:
        fields: dict[str, Any] = {"arguments" if block.call else "text": block.text}
        if block.kind == "text":
            self._take_logprobs(block)
            fields["logprobs"] = self._logprobs[block.index]
        events = self._about(block, f"{_STREAMED[block.kind]}.done", **fields)
        if not block.call:
            events += self._about(block, "content_part.done", part=self._part(block))
        cut = self._last.finish_reason == "length"
        item = self._item(block, self._cut_status() if cut else "completed")
        return events + self._event(
            "response.output_item.done", output_index=block.index, item=item
        )

    def _end(self) -> bytes:
        response = self._reply()
        return self._event(f"response.{response['status']}", response=response) + DONE

    def _about(self, block: Block, name: str, **fields: Any) -> bytes:
        place = {"item_id": self._id(block), "output_index": block.index}
        if not block.call:
            place["content_index"] = 0
        return self._event(f"response.{name}", **place, **fields)

    def _event(self, name: str, **fields: Any) -> bytes:
        return named_event(name, sequence_number=next(self._numbers), **fields)

    def _id(self, block: Block) -> str:
        return f"{_ID_PREFIXES[block.kind]}_{self._context.id.partition('-')[2]}_{block.index}"

    def _scored(self, delta: Delta) -> list[msgspec.Raw]:
        entries = token_logprobs(delta.scored or (), self._context.vocabulary)
        return [msgspec.Raw(encode(entry)) for entry in entries]

    def _take_logprobs(self, block: Block) -> list[msgspec.Raw]:
        taken, self._unsent = self._unsent, []
        self._logprobs[block.index] += taken
        return taken


def _head(body: ResponseBody, context: ReplyContext) -> dict[str, Any]:
    """What a response repeats of its request. The specification requires every field."""
    form, sampling = body.text.format or TextFormat(), context.sampling
    if isinstance(form, SchemaFormat):
        form = msgspec.structs.replace(form, strict=True)
    return {
        "id": context.id,
        "object": "response",
        "created_at": int(time.time()),
        "model": context.model,
        "system_fingerprint": context.system_fingerprint,
        "instructions": body.instructions,
        "tools": body.tools,
        "tool_choice": body.tool_choice,
        "parallel_tool_calls": body.parallel_tool_calls,
        "text": {"format": form},
        "reasoning": {"effort": body.reasoning_effort, "summary": None},
        "max_output_tokens": body.max_tokens,
        "truncation": body.truncation,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "top_logprobs": body.top_logprobs,
        "metadata": body.metadata,
        "prompt_cache_key": body.prompt_cache_key,
        "safety_identifier": str(body.safety_identifier) or None,
        "service_tier": "default",
        "store": False,
        "background": False,
        "previous_response_id": None,
        "max_tool_calls": None,
    }
