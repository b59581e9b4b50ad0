"""Reads `--chat_template`, and finds a template's syntax errors and variables at the start."""

from pathlib import Path

from ayaserver import textfiles
from ayaserver.errors import StartupError


def read_template(name: str) -> str:
    """As the model's own would be read, whatever the editor's encoding and line ends."""
    try:
        source = textfiles.decode(Path(name).read_bytes(), f"--chat_template {name[:200]!r}")
        source = source.replace("\r\n", "\n")
        if "messages" not in source or source.lstrip().startswith('{"'):
            raise ValueError("it is not a Jinja template that reads 'messages'")
        check_syntax(source)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise StartupError(
            f"--chat_template {name[:200]!r} cannot be used: {reason}. Give the path of a file "
            "like a model's chat_template.jinja."
        ) from None
    return source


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
