"""Whether a chat's answer may start with thinking, and for how long."""

from typing import Any

from ayaserver.api.request import Chat, Request
from ayaserver.text.thinking import Thinking
from ayaserver.text.tokenizer import Tokenizer

# In tokens, for a template that does not read the effort itself. Higher efforts have no limit.
_BUDGETS = {"none": 0, "minimal": 256, "low": 1024, "medium": 4096}
_LAST_TOKENS = 32  # enough to spell a marker, and the line breaks after it


def thinking_for(
    request: Request, chat: Chat, prompt: list[int], tokenizer: Tokenizer, constrained: bool
) -> Thinking | None:
    """Thinking never stays in the text of a `constrained` answer, which must match whole."""
    thinker, (start, end) = tokenizer.thinker, tokenizer.thinker.markers
    written = b"".join(map(tokenizer.vocabulary.piece, prompt[-_LAST_TOKENS:])).rstrip()
    opened, answering = written.endswith(start.encode()), written.endswith(end.encode())
    if chat.continue_final_message and (begun := chat.messages[-1].text.lstrip()):
        opened = begun.startswith(start) and end not in begun
        answering = not opened
    thinks = thinker.thinks or opened
    if not thinks and (constrained or not (chat.tools.may_call or request.stop)):
        return None
    budget = _budget(request, chat, tokenizer) if thinks else None
    if answering or _starts_at_once(request) or (constrained and budget == 0 and not opened):
        return None

    def shown(marker: str) -> str:
        skipped = tokenizer.added_ids.get(marker) in tokenizer.vocabulary.skipped
        return "" if skipped and request.skip_special_tokens else marker

    token = tokenizer.added_ids.get(end)
    apart = thinker.parsed or constrained or (thinks and request.reasoning_apart)
    return Thinking(
        start=start,
        end=end,
        opened=opened,
        in_text=None if apart else (shown(start), shown(end)),
        gap=not _matches_text(request),
        budget=budget,
        end_ids=tuple(tokenizer.encode(end, False)) if token is None else (token,),
    )


def template_variables(request: Request) -> dict[str, Any]:
    """Tell the template, lest it start a thought in which a label would then stand."""
    if effort := request.reasoning_effort:
        return {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    return {"enable_thinking": False} if _starts_at_once(request) else {}


def without_effect(
    request: Request, chat: Chat | None, thinking: Thinking | None, tokenizer: Tokenizer
) -> list[str]:
    """What asks a model for thinking that it does not do."""
    if chat and (tokenizer.thinker.thinks or (thinking and thinking.opened)):
        return []
    effort = request.reasoning_effort not in (None, "none")
    idle = {
        request.names.reasoning_effort: effort and not (chat and _reads_effort(chat, tokenizer)),
        request.names.thinking_token_budget: request.thinking_token_budget,
    }
    return [name for name, is_idle in idle.items() if is_idle]


def _starts_at_once(request: Request) -> bool:
    """A choice is mostly a label, with a `max_tokens` that leaves no room for thinking."""
    asked = request.reasoning_effort or request.thinking_token_budget
    return not asked and (bool(request.score_labels) or _matches_text(request))


def _matches_text(request: Request) -> bool:
    return any(constraint.schema is None for constraint in request.constraints)


def _budget(request: Request, chat: Chat, tokenizer: Tokenizer) -> int | None:
    effort = request.reasoning_effort
    if request.thinking_token_budget is not None and effort != "none":
        return request.thinking_token_budget
    if effort != "none" and _reads_effort(chat, tokenizer):
        return None
    return _BUDGETS.get(effort or "")


def _reads_effort(chat: Chat, tokenizer: Tokenizer) -> bool:
    template = tokenizer.chat.choose(chat.tools.may_call, bool(chat.documents))
    return "reasoning_effort" in template.words
