"""The markers around a model's reasoning, in its answer and in a chat's history."""

import re
from collections.abc import Container

from ayaserver.text.conversation import TemplateMessage

_PAIRS = {
    "cohere": ("<|START_THINKING|>", "<|END_THINKING|>"),
    "mistral": ("[THINK]", "[/THINK]"),
    "think": ("<think>", "</think>"),
}
_CUTS_THINKING = re.compile(r"""split\(['"]</think>""")


def think_markers(parser: str, added_tokens: Container[str], templates: str) -> tuple[str, ...]:
    """The start and the end, or nothing if reasoning is to stay in the text."""
    if parser != "auto":
        return _PAIRS.get(parser, ())
    known = (pair for pair in _PAIRS.values() if pair[1] in added_tokens or pair[1] in templates)
    return next(known, _PAIRS["think"])


def with_reasoning_apart(message: TemplateMessage, template: str) -> TemplateMessage:
    """Qwen3's template cuts an earlier answer at `</think>`, which it cannot see once escaped."""
    start, end = _PAIRS["think"]
    if message["role"] != "assistant" or "reasoning_content" in message:
        return message
    thought, found, answer = message.get("content", "").lstrip().partition(end)
    if not (found and thought.startswith(start) and _CUTS_THINKING.search(template)):
        return message
    reasoning = thought.removeprefix(start).strip("\n")
    return message | {"reasoning_content": reasoning, "content": answer.lstrip("\n")}
