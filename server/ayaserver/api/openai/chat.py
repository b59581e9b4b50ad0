"""OpenAI's chat completions."""

from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta

from ayaserver.api import limits
from ayaserver.api.deltas import Delta, Scored
from ayaserver.api.openai.fields import read_fields
from ayaserver.api.openai.messages import ChatMessage, NamedChoice, read_messages, read_tools
from ayaserver.api.openai.shared import Alternatives, SharedBody, shared_fields
from ayaserver.api.openai.writer import IMPOSSIBLE, ChoicesWriter, error_body
from ayaserver.api.request import Chat, FieldNames, ReasoningEffort, Request
from ayaserver.api.wire import MakeWriter, ReplyContext, WireFormat
from ayaserver.errors import RequestError
from ayaserver.text.answer import Call

Document = str | Annotated[dict[str, Any], Meta(min_length=1)]


class ChatBody(SharedBody, kw_only=True):
    messages: Annotated[list[ChatMessage], Meta(min_length=1, max_length=limits.MESSAGES)]
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    tools: Annotated[list[dict[str, Any]], Meta(max_length=limits.TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedChoice = "auto"
    parallel_tool_calls: bool = True
    include_reasoning: bool = True
    reasoning_effort: ReasoningEffort | None = None
    thinking_token_budget: Annotated[int, Meta(ge=-1)] | None = None
    documents: Annotated[list[Document], Meta(max_length=limits.DOCUMENTS)] = []
    chat_template_kwargs: Annotated[dict[str, Any], Meta(max_length=limits.TEMPLATE_KWARGS)] = {}


def chat_request(body: ChatBody, unknown: list[str]) -> Request:
    if body.top_logprobs and not body.logprobs:
        raise RequestError("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    go_on, new_turn = body.continue_final_message, body.add_generation_prompt
    if go_on and new_turn:
        raise RequestError(
            "'continue_final_message' and 'add_generation_prompt' cannot both be true.",
            param="continue_final_message",
        )
    chat = Chat(
        messages=read_messages(body.messages),
        tools=read_tools(body.tools, body.tool_choice, body.parallel_tool_calls),
        documents=[{"text": each} if isinstance(each, str) else each for each in body.documents],
        variables=body.chat_template_kwargs,
        add_generation_prompt=not go_on if new_turn is None else new_turn,
        continue_final_message=go_on,
    )
    budget = body.thinking_token_budget
    return Request(
        input=chat,
        names=FieldNames(input="messages"),
        logprobs=body.top_logprobs if body.logprobs else None,
        reasoning_effort=body.reasoning_effort,
        thinking_token_budget=None if budget == -1 else budget,  # vLLM's word for no limit
        **shared_fields(body, unknown),
    )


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
        content = [
            self._token(entry.token, entry.logprobs.chosen)
            | {"top_logprobs": [self._token(*pair) for pair in entry.logprobs.top]}
            for entry in scored
            if entry.logprobs
        ]
        return {"content": content, "refusal": None}

    def _token(self, token: int, logprob: float) -> dict[str, Any]:
        return {
            "token": self._vocabulary.printable(token),
            "logprob": max(logprob, IMPOSSIBLE),
            "bytes": list(self._vocabulary.piece(token)),
        }


def _read(given: dict[str, Any]) -> tuple[Request, MakeWriter]:
    body, unknown = read_fields(ChatBody, given)
    request = chat_request(body, unknown)
    if request.max_tokens == 0 and not request.score_labels:
        raise RequestError("A chat's 'max_tokens' must be at least 1.", param="max_tokens")
    return request, partial(ChatWriter, body)


CHAT = WireFormat(id_prefix="chatcmpl", read=_read, error_body=error_body)
