"""The fields that completions and chats share, with their types, ranges and defaults."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ayaserver.api import limits
from ayaserver.api.openai.structured import ResponseFormat, StructuredOutputs
from ayaserver.api.request import Constraint
from ayaserver.contract import MAX_LOGPROBS
from ayaserver.errors import RequestError

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Bias = Annotated[float, Meta(ge=-100, le=100)]
Alternatives = Annotated[int, Meta(ge=0, le=MAX_LOGPROBS)]
Stop = Annotated[str, Meta(min_length=1, max_length=limits.STOP_LENGTH)]
Stops = Annotated[list[Stop], Meta(max_length=limits.STOP_STRINGS)]


class StreamOptions(Struct, forbid_unknown_fields=True):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_obfuscation: Literal[False] = False


class ContentPart(Struct):
    type: str
    text: str | None = None


class Prediction(Struct, forbid_unknown_fields=True):
    type: Literal["content"]
    content: str | list[ContentPart]

    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        if any(part.type != "text" or part.text is None for part in self.content):
            message = "Each part of 'prediction' must have the type 'text', and a 'text'."
            raise RequestError(message, param="prediction", code="invalid_value")
        return "".join(part.text or "" for part in self.content)


class SharedBody(Struct, kw_only=True):
    model: str | None = None
    n: Annotated[int, Meta(ge=1, le=limits.N)] = 1
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    min_tokens: Count = 0
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Fraction | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    min_p: Fraction | None = None
    seed: int | None = None
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    logit_bias: Annotated[dict[str, Bias], Meta(max_length=limits.LOGIT_BIASES)] = {}
    stop: Stop | Stops = []
    stop_token_ids: Annotated[list[int], Meta(max_length=limits.STOP_TOKEN_IDS)] = []
    include_stop_str_in_output: bool = False
    ignore_eos: bool = False
    skip_special_tokens: bool = True
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1)] | None = None
    truncation_side: Literal["left", "right"] | None = None
    score_labels: Annotated[list[str], Meta(min_length=1, max_length=limits.LABELS)] | None = None
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: str | dict[str, Any] | None = None
    guided_regex: str = ""
    guided_choice: list[str] = []
    priority: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    cache_salt: Annotated[str, Meta(max_length=limits.SALT_LENGTH)] = ""
    prediction: Prediction | None = None
    user: str | int = ""
    safety_identifier: str | int = ""


# These mean the same in a `Request`.
_AS_SENT = (
    "model", "priority", "cache_salt", "stream", "n", "min_tokens", "truncate_prompt_tokens",
    "truncation_side", "temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty",
    "frequency_penalty", "repetition_penalty", "stop_token_ids", "include_stop_str_in_output",
    "ignore_eos", "skip_special_tokens",
)  # fmt: skip


def shared_fields(body: SharedBody, unknown: list[str]) -> dict[str, Any]:
    """Those arguments of `Request` that these fields give."""
    newer, outputs = body.max_completion_tokens, body.structured_outputs
    users = str(body.user), str(body.safety_identifier)
    return {name: getattr(body, name) for name in _AS_SENT} | {
        "ignored": unknown + (outputs.without_effect() if outputs else []),
        "end_user": users if any(users) else (),
        "max_tokens": body.max_tokens if newer is None else newer,
        "logit_bias": _by_token_id(body.logit_bias),
        "constraints": list(_constraints(body)),
        "prediction": body.prediction.text() if body.prediction else None,
        "stop": [body.stop] if isinstance(body.stop, str) else body.stop,
        "score_labels": body.score_labels or (),
    }


def _constraints(body: SharedBody) -> Iterator[Constraint]:
    if body.response_format:
        yield from body.response_format.constraints()
    regex, choice = body.guided_regex or None, body.guided_choice or None
    yield from StructuredOutputs(body.guided_json, regex, choice).constraints("guided_")
    if body.structured_outputs:
        yield from body.structured_outputs.constraints("structured_outputs.")


def _by_token_id(biases: dict[str, float]) -> dict[int, float]:
    try:
        return {int(token): bias for token, bias in biases.items()}
    except ValueError:
        message = "The keys of 'logit_bias' must be token ids, such as \"42\"."
        raise RequestError(message, param="logit_bias", code="invalid_value") from None
