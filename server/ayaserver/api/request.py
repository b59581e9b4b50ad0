"""The one request that every wire format is read into.

A reader has checked its types and ranges. `prepare/` checks it against the model.
"""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

MOST_IGNORED = 16  # names from one list of ignored fields, since they go into a header and the log


class FieldNames(Struct, frozen=True, kw_only=True):
    """What errors call the fields that wire formats name differently."""

    input: str
    max_tokens: str = "max_tokens"
    tool_name: str = "tools[{}].function.name"  # takes the tool's index
    stop: str = "stop"
    reasoning_effort: str = "reasoning_effort"
    thinking_token_budget: str = "thinking_token_budget"


class Prompts(Struct, frozen=True, kw_only=True):
    """Texts or token ids to continue, with no template. Each gets its own answers."""

    items: Sequence[str | list[int]]
    add_special_tokens: bool = True


class ToolCall(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    arguments: dict[str, Any]


class Message(Struct, frozen=True, kw_only=True):
    place: str  # where the client wrote it, such as "messages[2]"
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    name: str | None = None
    reasoning: str | None = None
    calls: Sequence[ToolCall] = ()
    call_id: str | None = None  # of the call whose result this is


class Tools(Struct, frozen=True, kw_only=True):
    # As templates take them: {"type": "function", "function": {"name": ..., "parameters": ...}}.
    # In every format, `strict` stands beside the name, if it was sent.
    definitions: Sequence[dict[str, Any]] = ()
    choice: Literal["none", "auto", "required"] = "auto"
    named: str | None = None  # the one tool that a required call must use
    parallel: bool = True

    @property
    def may_call(self) -> bool:
        return bool(self.definitions) and self.choice != "none"


class Chat(Struct, frozen=True, kw_only=True):
    """What goes through the model's chat template."""

    messages: Sequence[Message]
    tools: Tools = Tools()
    documents: Sequence[dict[str, Any]] = ()
    variables: dict[str, Any] = {}
    add_generation_prompt: bool = True
    continue_final_message: bool = False


class Constraint(Struct, frozen=True):
    """What the answer must match. It has one of `schema`, `regex` and `choices`."""

    field: str  # where the client wrote it
    schema: dict[str, Any] | None = None
    regex: str | None = None
    choices: Sequence[str] = ()
    description: str = ""  # of the schema as a whole


class Request(Struct, frozen=True, kw_only=True):
    """Each default asks for nothing, so a reader sets only what its format has."""

    input: Prompts | Chat
    names: FieldNames
    ignored: Sequence[str] = ()  # fields of the body that have no effect

    model: str | None = None
    priority: int | None = None
    cache_salt: str = ""
    end_user: tuple[str, ...] = ()  # the caller's names for its user, if it gave any
    stream: bool = False
    n: int = 1

    max_tokens: int | None = None
    default_max_tokens: int | None = None  # as far as it fits; none is the rest of the context
    min_tokens: int = 0
    reasoning_effort: ReasoningEffort | None = None
    thinking_token_budget: int | None = None
    reasoning_apart: bool = False  # from the text, even without --reasoning_parser
    truncate_prompt_tokens: int | None = None
    truncation_side: Literal["left", "right"] | None = None

    # For these four and `repetition_penalty`, none is the model's default.
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float | None = None
    logit_bias: dict[int, float] = {}
    constraints: Sequence[Constraint] = ()  # more than one is refused
    prediction: str | None = None

    stop: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True

    echo: bool = False
    logprobs: int | None = None  # how many alternatives to report for each token
    score_labels: Sequence[str] = ()  # score these, and generate nothing
