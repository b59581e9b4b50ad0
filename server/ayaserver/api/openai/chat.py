"""OpenAI's chat completions."""

from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from ayaserver.api import limits
from ayaserver.api.deltas import Delta, Scored
from ayaserver.api.openai.fields import read_fields
from ayaserver.api.openai.messages import ChatMessage, NamedChoice, read_messages, read_tools
from ayaserver.api.openai.shared import Alternatives
from ayaserver.api.openai.templated import TemplatedBody, require_an_answer, templated_request
from ayaserver.api.openai.writer import ChoicesWriter, error_body, token_logprobs
from ayaserver.api.request import FieldNames, Request
from ayaserver.api.wire import MakeWriter, ReplyContext, WireFormat
from ayaserver.errors import RequestError
from ayaserver.text.answer import Call


class ChatBody(TemplatedBody, kw_only=True):
    messages: Annotated[list[ChatMessage], Meta(min_length=1, max_length=limits.MESSAGES)]
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: Annotated[list[dict[str, Any]], Meta(max_length=limits.TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedChoice = "auto"
    parallel_tool_calls: bool = True
    include_reasoning: bool = True


def chat_request(body: ChatBody, unknown: list[str]) -> Request:
    if body.top_logprobs and not body.logprobs:
        raise RequestError("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    tools, in_tools = read_tools(body.tools, body.tool_choice, body.parallel_tool_calls)
    messages, names = read_messages(body.messages), FieldNames(input="messages")
    request = templated_request(body, messages, tools, names, unknown + in_tools)
    return replace(request, logprobs=body.top_logprobs) if body.logprobs else request


class ChatWriter(ChoicesWriter[ChatBody]):
    whole_object, event_object = "chat.completion", "chat.completion.chunk"

    def __init__(self, body: ChatBody, context: ReplyContext) -> None:
        super().__init__(body, context)
        self._introduced: set[int] = set()
        self._begun_calls: set[tuple[int, int]] = set()  # by the choice's index, and their own

    def _whole_content(self, answer: Delta) -> dict[str, Any]:
        text = answer.text or (None if answer.reasoning or answer.calls else "")
        message = {"role": "assistant", "content": text, "refusal": None}
        return {"message": message | self._besides_text(answer)}

    def _event_content(self, delta: Delta) -> dict[str, Any]:
        content: dict[str, Any] = {"content": delta.text}
        if delta.index not in self._introduced:
            self._introduced.add(delta.index)
            content = {"role": "assistant"} | content
        if delta.reasoning or delta.calls:
            content |= self._besides_text(delta)
        return {"delta": content}

    def _besides_text(self, delta: Delta) -> dict[str, Any]:
        tool_calls = [self._call(delta.index, call) for call in delta.calls]
        reasoning = self._body.include_reasoning and delta.reasoning
        fields = {"reasoning": reasoning, "tool_calls": tool_calls}
        return {name: value for name, value in fields.items() if value}

    def _call(self, choice: int, call: Call) -> dict[str, Any]:
        """Clients join all texts of a call's pieces, so only the first has the id and the name."""
        if (choice, call.index) in self._begun_calls:
            return {"index": call.index, "function": {"arguments": call.arguments}}
        self._begun_calls.add((choice, call.index))
        function = {"name": call.name, "arguments": call.arguments}
        whole = {"id": call.id, "type": "function", "function": function}
        return {"index": call.index} | whole if self._body.stream else whole

    def _logprobs(self, scored: list[Scored]) -> dict[str, Any]:
        return {"content": token_logprobs(scored, self._vocabulary), "refusal": None}


def _read(given: dict[str, Any]) -> tuple[Request, MakeWriter]:
    body, unknown = read_fields(ChatBody, given)
    require_an_answer(request := chat_request(body, unknown))
    return request, partial(ChatWriter, body)


CHAT = WireFormat(id_prefix="chatcmpl", read=_read, error_body=error_body)
