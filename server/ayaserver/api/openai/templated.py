"""What all bodies share that go through the chat template."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from ayaserver.api import limits
from ayaserver.api.openai.shared import SharedBody, shared_fields
from ayaserver.api.request import Chat, FieldNames, Message, ReasoningEffort, Request, Tools
from ayaserver.errors import RequestError

Document = str | Annotated[dict[str, Any], Meta(min_length=1)]


class TemplatedBody(SharedBody, kw_only=True):
    add_generation_prompt: bool | None = None
    continue_final_message: bool = False
    reasoning_effort: ReasoningEffort | None = None
    thinking_token_budget: Annotated[int, Meta(ge=-1)] | None = None  # -1 is no limit, as in vLLM
    documents: Annotated[list[Document], Meta(max_length=limits.DOCUMENTS)] = []
    chat_template_kwargs: Annotated[dict[str, Any], Meta(max_length=limits.TEMPLATE_KWARGS)] = {}


def templated_request(
    body: TemplatedBody,
    messages: Sequence[Message],
    tools: Tools,
    names: FieldNames,
    unknown: list[str],
) -> Request:
    go_on, new_turn = body.continue_final_message, body.add_generation_prompt
    if go_on and new_turn:
        raise RequestError(
            "'continue_final_message' and 'add_generation_prompt' cannot both be true.",
            param="continue_final_message",
        )
    chat = Chat(
        messages=messages,
        tools=tools,
        documents=[{"text": each} if isinstance(each, str) else each for each in body.documents],
        variables=body.chat_template_kwargs,
        add_generation_prompt=not go_on if new_turn is None else new_turn,
        continue_final_message=go_on,
    )
    budget = body.thinking_token_budget
    return Request(
        input=chat,
        names=names,
        reasoning_effort=body.reasoning_effort,
        thinking_token_budget=None if budget == -1 else budget,
        **shared_fields(body, unknown),
    )


def require_an_answer(request: Request) -> None:
    """Unlike a completion, a chat has no prompt to echo."""
    if request.max_tokens == 0 and not request.score_labels:
        name = request.names.max_tokens
        raise RequestError(f"A chat's '{name}' must be at least 1.", param=name)
