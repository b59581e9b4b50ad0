"""Checks that a prompt, and what follows it, fit into the model's context."""

from typing import NamedTuple

from ayaserver.api.prepare.labels import Labels
from ayaserver.api.prepare.prompts import Prompt
from ayaserver.api.prepare.served import ServedModel, check_ids
from ayaserver.api.request import Request
from ayaserver.errors import RequestError
from ayaserver.text.encoding import Tail


class Room(NamedTuple):
    """The part of the context that a request needs after its prompt."""

    asked: int | None  # in tokens, if the request says
    least: int
    purpose: str
    to_need_less: str


def room_for(request: Request, labels: Labels) -> Room:
    if labels:
        return Room(max(map(len, labels)), 0, "the longest label", "use shorter 'score_labels'")
    to_need_less = f"lower '{request.names.max_tokens}'"
    return Room(request.max_tokens, request.min_tokens, "the answer", to_need_less)


def answer_length(prompt: Prompt, request: Request, room: Room, model: ServedModel) -> int:
    """Check that the prompt and its answer fit, and return how long the answer may be."""
    field, length = request.names.input, len(prompt.token_ids)
    if not length:
        raise RequestError(f"'{prompt.place}' is empty: send at least one token.", param=field)
    free = model.max_model_len - length
    needed = max(1, room.least) if room.asked is None else room.asked
    if needed > free:
        bound = "at least " if isinstance(prompt.token_ids, Tail) else ""
        which = f"'{prompt.place}'" if prompt.place != field else "the prompt"
        raise RequestError(
            f"This model's maximum context length is {model.max_model_len} tokens, but {which} "
            f"has {bound}{length} and {room.purpose} needs {needed}, which makes {bound}"
            f"{length + needed}. Shorten the prompt, {room.to_need_less}, or set "
            "'truncate_prompt_tokens'.",
            param=field,
            code="context_length_exceeded",
        )
    check_ids(prompt.token_ids, prompt.place, model)
    if room.least > needed:
        raise RequestError(
            f"'min_tokens' is {room.least}, which is more than '{request.names.max_tokens}', "
            f"{needed}.",
            param="min_tokens",
        )
    if room.asked is not None:
        return room.asked
    return min(free, max(needed, request.default_max_tokens or free))
