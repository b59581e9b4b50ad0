"""What a request is checked against: the model's vocabulary and context."""

from collections.abc import Collection
from dataclasses import dataclass

from ayaserver.errors import RequestError
from ayaserver.text.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class ServedModel:
    tokenizer: Tokenizer
    vocab_size: int
    max_model_len: int
    eos_token_ids: tuple[int, ...]
    reads_predictions: bool


def check_ids(token_ids: Collection[int], name: str, model: ServedModel) -> None:
    for token in (min(token_ids, default=0), max(token_ids, default=0)):
        if not 0 <= token < model.vocab_size:
            raise RequestError(
                f"'{name}' holds the token id {token}, but this model's ids run from 0 to "
                f"{model.vocab_size - 1}.",
                param=name.partition("[")[0],
                code="invalid_value",
            )
