"""What a request is checked against and filled in from: the model's limits and defaults."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from ayaserver import logs
from ayaserver.checkpoint.generation import GenerationDefaults
from ayaserver.contract import Capacity
from ayaserver.errors import RequestError
from ayaserver.settings import Settings
from ayaserver.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from ayaserver.checkpoint.checkpoint import Checkpoint


@dataclass(frozen=True, kw_only=True)
class ServedModel:
    tokenizer: Tokenizer
    vocab_size: int
    max_model_len: int
    eos_token_ids: tuple[int, ...]
    reads_predictions: bool
    generation: GenerationDefaults = field(default_factory=GenerationDefaults)
    template_variables: dict[str, Any] = field(default_factory=dict)
    hides_barred_tools: bool = False  # under `tool_choice` none

    def for_adapter(self, name: str | None) -> "ServedModel":
        """With the adapter's own chat template, if it has one, and that one's end token."""
        if not (own := self.tokenizer.of_adapters.get(name or "")):
            return self
        ends = _known({*self.eos_token_ids, own.eos_token_id}, self.vocab_size)
        return replace(self, tokenizer=own, eos_token_ids=ends)


def served_model(
    checkpoint: "Checkpoint", settings: Settings, tokenizer: Tokenizer, capacity: Capacity
) -> ServedModel:
    logs.event("sampling defaults", **asdict(checkpoint.generation))
    ends = {*checkpoint.eos_token_ids, tokenizer.eos_token_id}
    return ServedModel(
        tokenizer=tokenizer,
        vocab_size=checkpoint.vocab_size,
        max_model_len=capacity.max_model_len,
        eos_token_ids=_known(ends, checkpoint.vocab_size),
        reads_predictions=capacity.reads_predictions,
        generation=checkpoint.generation,
        template_variables=dict(settings.default_chat_template_kwargs),
        hides_barred_tools=settings.exclude_tools_when_tool_choice_none,
    )


def _known(token_ids: Collection[int | None], vocab_size: int) -> tuple[int, ...]:
    return tuple(token for token in token_ids if token is not None and token < vocab_size)


def check_ids(token_ids: Collection[int], name: str, model: ServedModel) -> None:
    for token in (min(token_ids, default=0), max(token_ids, default=0)):
        if not 0 <= token < model.vocab_size:
            raise RequestError(
                f"'{name}' holds the token id {token}, but this model's ids run from 0 to "
                f"{model.vocab_size - 1}.",
                param=name.partition("[")[0],
                code="invalid_value",
            )
