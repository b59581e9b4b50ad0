"""The markers around a model's reasoning, in its answer and in a chat's history."""

import re
from collections.abc import Container
from dataclasses import dataclass

from ayaserver.text.conversation import TemplateMessage

_PAIRS = {
    "cohere": ("<|START_THINKING|>", "<|END_THINKING|>"),
    "mistral": ("[THINK]", "[/THINK]"),
    "think": ("<think>", "</think>"),
}
_CUTS_THINKING = re.compile(r"""split\(['"]</think>""")


@dataclass(frozen=True, kw_only=True)
class Thinking:
    """How one answer may start with thinking."""

    start: str
    end: str
    opened: bool = False  # the prompt has written the start
    in_text: tuple[str, str] | None = None  # if it stays in the text: what shows of the markers
    gap: bool = True  # line breaks after the end are no part of the answer
    budget: int | None = None  # in tokens
    end_ids: tuple[int, ...] = ()  # what the server writes to end it


@dataclass(frozen=True)
class Thinker:
    """What a model's files and `--reasoning_parser` say of its thinking."""

    markers: tuple[str, str]
    thinks: bool  # if not, the markers are only a guess
    parsed: bool  # its thinking is moved out of the text


def thinker(parser: str, added_tokens: Container[str], templates: str) -> Thinker:
    known = [p for p in _PAIRS.values() if any(m in added_tokens or m in templates for m in p)]
    markers = _PAIRS.get(parser) or (known[0] if known else _PAIRS["think"])
    return Thinker(markers, thinks=bool(known) or parser != "off", parsed=parser != "off")


def with_reasoning_apart(message: TemplateMessage, template: str, prompt: str) -> TemplateMessage:
    """Qwen3's template cuts an earlier answer at `</think>`, which it cannot see once escaped.

    If a `prompt` of that template ends with the start marker, answers lack it.
    """
    start, end = _PAIRS["think"]
    if message["role"] != "assistant" or "reasoning_content" in message:
        return message
    thought, found, answer = message.get("content", "").lstrip().partition(end)
    started = thought.startswith(start) or prompt.rstrip().endswith(start)
    if not (found and started and _CUTS_THINKING.search(template)):
        return message
    reasoning = thought.removeprefix(start).strip("\n")
    return message | {"reasoning_content": reasoning, "content": answer.lstrip("\n")}
