"""From a request for a message, or for its count of tokens, to the internal one."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from ayaserver.api import limits
from ayaserver.api.anthropic.content import (
    AnthropicMessage,
    Text,
    read_messages,
    with_hosted_as_text,
)
from ayaserver.api.anthropic.writer import MessageWriter, error_body
from ayaserver.api.openai.blocks import require_one_answer
from ayaserver.api.openai.fields import read_fields
from ayaserver.api.openai.messages import ToolName, tool_definition
from ayaserver.api.openai.shared import Count, Stops
from ayaserver.api.openai.templated import TemplatedBody, require_an_answer, templated_request
from ayaserver.api.openai.writer import encode
from ayaserver.api.prepare.served import ServedModel
from ayaserver.api.refusals import invalid
from ayaserver.api.request import Constraint, FieldNames, ReasoningEffort, Request, Tools
from ayaserver.api.wire import MakeWriter, WireFormat

_ONLY_TEXT = 'This model reads only text, as in {"type": "text", "text": "Hello"}.'
_NO_FILES = "This model reads no PDF, file or image: send a source of the type 'text'."
_NO_TOOLS = "This server runs no tools: send only your own, each with an 'input_schema'."
_INSTEAD = {
    **dict.fromkeys(("container", "mcp_servers", "tools.type"), _NO_TOOLS),
    **dict.fromkeys(("logprobs", "top_logprobs"), "Use the chat completions route."),
    "output_format": "Use 'output_config.format'.",
    "system.type": _ONLY_TEXT,
    "messages.role": "Use user, assistant or system. A result is a user's tool_result block.",
    "messages.content.type": f"{_ONLY_TEXT} Documents, thinking, calls and results may go with it.",
    "messages.content.content.type": _ONLY_TEXT,
    **{
        f"{block}.{field}": _NO_FILES
        for block in ("messages.content", "messages.content.content")
        for field in ("source.type", "source.content.type")
    },
    "tool_choice.type": "Use auto, any, tool or none.",
    "thinking.type": "Use enabled, adaptive or disabled.",
    "output_config.format.type": "Use json_schema.",
}


class Tool(Struct):
    name: ToolName
    input_schema: dict[str, Any]
    type: Literal["custom"] | None = None
    description: str | None = None
    strict: bool | None = None
    eager_input_streaming: Any = None  # a call streams whenever it safely can


class ToolChoice(Struct, frozen=True):
    type: Literal["auto", "any", "tool", "none"]
    name: ToolName | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: Count | None = None


class OutputFormat(Struct):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfig(Struct, frozen=True):
    effort: ReasoningEffort | None = None
    format: OutputFormat | None = None


class Metadata(Struct, frozen=True):
    user_id: str | None = None


class MessagesBody(TemplatedBody, kw_only=True):
    messages: Annotated[list[AnthropicMessage], Meta(min_length=1, max_length=limits.MESSAGES)]
    system: str | list[Text] = ""
    stop_sequences: Stops = []
    tools: Annotated[list[Tool], Meta(max_length=limits.TOOLS)] = []
    tool_choice: ToolChoice = ToolChoice("auto")
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    metadata: Metadata = Metadata()
    speed: Any = None  # a tier of service, which is not a misspelt `seed`


def _request(given: dict[str, Any]) -> Request:
    left_out: list[str] = []
    given = given | {"messages": with_hosted_as_text(given.get("messages"), "messages", left_out)}
    body, unknown = read_fields(MessagesBody, given, _INSTEAD, left_out)
    require_one_answer(body)
    body.user = body.metadata.user_id or body.user
    body.reasoning_effort = body.output_config.effort or body.reasoning_effort
    if thinking := body.thinking:
        effort = body.reasoning_effort or "high"  # Anthropic's default
        body.reasoning_effort = "none" if thinking.type == "disabled" else effort
        if thinking.budget_tokens is not None:
            body.thinking_token_budget = thinking.budget_tokens
    messages = read_messages(body.system, body.messages)
    last = messages[-1]
    if last.role == "assistant" and not last.calls:  # the start of the answer
        body.continue_final_message = True
    names = FieldNames(
        input="messages",
        stop="stop_sequences",
        tool_name="tools[{}].name",
        reasoning_effort="thinking" if thinking else "output_config.effort",
        thinking_token_budget="thinking.budget_tokens",
    )
    request = templated_request(body, messages, _tools(body), names, unknown)
    form = body.output_config.format
    own = [Constraint("output_config.format", form.schema)] if form else []
    return replace(
        request,
        constraints=[*own, *request.constraints],
        stop=[*body.stop_sequences, *request.stop],
        reasoning_apart=True,
    )


def _tools(body: MessagesBody) -> Tools:
    choice = body.tool_choice
    if (choice.type == "tool") != (choice.name is not None):
        raise invalid("tool_choice", "'name' must be given if, and only if, 'type' is 'tool'")
    return Tools(
        definitions=[
            tool_definition(
                t.name, t.description, t.input_schema, t.strict, f"tools[{i}].input_schema"
            )
            for i, t in enumerate(body.tools)
        ],
        choice="required" if choice.type == "any" or choice.type == "tool" else choice.type,
        named=choice.name,
        parallel=not (choice.name or choice.disable_parallel_tool_use),
    )


def _read(given: dict[str, Any]) -> tuple[Request, MakeWriter]:
    require_an_answer(request := _request(given))
    return request, MessageWriter


def read_count_tokens(
    given: dict[str, Any],
) -> tuple[Request, Callable[[list[int], ServedModel], bytes]]:
    """Return the request, and the writer of the reply from its prompt's tokens."""
    return _request(given), lambda tokens, _: encode({"input_tokens": len(tokens)})


MESSAGES = WireFormat(id_prefix="msg", read=_read, error_body=error_body)
