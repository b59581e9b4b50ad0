"""Reads `--chat_template`, and finds a template's syntax errors and variables at the start."""

import re
from pathlib import Path

from ayaserver import textfiles
from ayaserver.checkpoint.chat_template import templates_in
from ayaserver.errors import StartupError
from ayaserver.text import metering

_OWN_FIELDS = ("messages", "tools", "documents", "add_generation_prompt", "continue_final_message")
# transformers would take these for its own arguments, or they would hide what it gives a template.
_RESERVED = frozenset({
    "chat_template", "conversation", "conversations", "max_length", "padding", "raise_exception",
    "return_assistant_tokens_mask", "return_dict", "return_tensors", "self", "strftime_now",
    "tokenize", "tokenizer_kwargs", "truncation", "bos_token", "eos_token", "pad_token",
    metering.VARIABLE,
})  # fmt: skip


def read_template(name: str) -> str | dict[str, str]:
    """As the model's own would be read, whatever the editor's encoding and line ends."""
    try:
        text = textfiles.decode(Path(name).read_bytes(), f"--chat_template {name[:200]!r}")
        templates = templates_in(Path(name)) if _is_json(name, text) else text.replace("\r\n", "\n")
        default = templates.get("default") if isinstance(templates, dict) else templates
        check_syntax(templates)
        if not (templates and default and "messages" in names_in(default)):
            raise ValueError("it is not a Jinja template that reads 'messages', and holds none")
    except (OSError, ValueError, StartupError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise StartupError(
            f"--chat_template {name[:200]!r} cannot be used: {reason}. Give the path of a file "
            "like a model's chat_template.jinja or chat_template.json."
        ) from None
    return templates


def _is_json(name: str, text: str) -> bool:
    """Also a file that only starts as JSON does, since Jinja would print the rest as it is."""
    return name.lower().endswith(".json") or bool(re.match(r'\s*(\[\s*)?(\{\s*)?"', text))


def why_reserved(variable: str) -> str | None:
    if variable in _OWN_FIELDS:
        return f"Use the field '{variable}'."
    return "The server sets it." if variable in _RESERVED else None


def check_syntax(templates: str | dict[str, str] | None) -> None:
    """This also spares the first chat the time that compiling takes."""
    from jinja2 import TemplateSyntaxError
    from transformers.utils.chat_template_utils import render_jinja_template

    named = templates if isinstance(templates, dict) else {"chat": templates or ""}
    for name, source in named.items():
        try:
            render_jinja_template([], chat_template=source)
        except TemplateSyntaxError as error:
            raise ValueError(
                f"line {error.lineno} of its {name} template: {error.message}"
            ) from None


def names_in(source: str) -> frozenset[str]:
    """The names in a template's code. The words of its prose are no variables."""
    from jinja2 import Environment

    return frozenset(text for _, kind, text in Environment().lex(source) if kind == "name")
