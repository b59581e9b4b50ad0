"""The fields of a request for a response."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ayaserver.api import limits
from ayaserver.api.openai.messages import ToolName
from ayaserver.api.openai.responses.items import Item
from ayaserver.api.openai.shared import Alternatives, Positive
from ayaserver.api.openai.templated import TemplatedBody
from ayaserver.api.request import ReasoningEffort


class FunctionTool(Struct):
    type: Literal["function"]
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class FunctionChoice(Struct, tag_field="type", tag="function"):
    name: ToolName


class AllowedTools(Struct, tag_field="type", tag="allowed_tools"):
    tools: list[FunctionChoice]
    mode: Literal["none", "auto", "required"] = "auto"


class TextFormat(Struct, tag_field="type", tag="text"):
    pass


class ObjectFormat(Struct, tag_field="type", tag="json_object"):
    pass


class SchemaFormat(Struct, tag_field="type", tag="json_schema"):
    schema: dict[str, Any]
    name: str = ""
    description: str | None = None
    strict: bool | None = True  # a schema is always enforced


class Text(Struct, frozen=True):
    format: TextFormat | ObjectFormat | SchemaFormat | None = None


class Reasoning(Struct, frozen=True):
    effort: ReasoningEffort | None = None


class ResponseBody(TemplatedBody, kw_only=True):
    input: Annotated[list[Item], Meta(min_length=1, max_length=limits.MESSAGES)]
    instructions: str | None = None
    max_output_tokens: Positive | None = None
    tools: Annotated[list[FunctionTool], Meta(max_length=limits.TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | FunctionChoice | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    text: Text = Text()
    reasoning: Reasoning = Reasoning()
    include: list[str] = []
    top_logprobs: Alternatives = 0
    truncation: Literal["auto", "disabled"] = "disabled"
    store: bool = False  # the reply always says false
    # The reply repeats these.
    metadata: dict[str, Any] = {}
    prompt_cache_key: str | None = None
