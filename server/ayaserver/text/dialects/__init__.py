"""The ways in which models write tool calls. To add one, write its file and list it here."""

from ayaserver.errors import StartupError
from ayaserver.text.dialects.cohere2 import COHERE2
from ayaserver.text.dialects.command_r import COMMAND_R
from ayaserver.text.dialects.described import DESCRIBED
from ayaserver.text.dialects.dialect import Dialect
from ayaserver.text.dialects.hermes import HERMES
from ayaserver.text.dialects.llama import LLAMA
from ayaserver.text.dialects.mistral import MISTRAL
from ayaserver.text.dialects.qwen_xml import QWEN_XML

__all__ = ["DESCRIBED", "DIALECTS", "Dialect", "check_parser", "dialect_for"]

# The first that recognises a template is its dialect.
DIALECTS = (COHERE2, COMMAND_R, HERMES, QWEN_XML, MISTRAL, LLAMA, DESCRIBED)
# By vLLM's names, as `--tool_call_parser` takes them.
_PARSERS = {
    "hermes": HERMES,
    "qwen3_coder": QWEN_XML,
    "mistral": MISTRAL,
    "llama3_json": LLAMA,
    "cohere_command3": COHERE2,
}


def dialect_for(source: str, parser: str) -> Dialect:
    """The flag decides for a template that has the signs of several dialects, or of none."""
    dialect = next(dialect for dialect in DIALECTS if dialect.recognises(source))
    named = _PARSERS.get(parser, dialect)
    silent = dialect is DESCRIBED and named.opening not in source
    return named if silent or named.recognises(source) else dialect


def check_parser(parser: str, dialect: Dialect) -> None:
    """`dialect` is that of a chat with tools. Described tools are called as Hermes's are."""
    if parser == "auto" or _PARSERS[parser].call is dialect.call:
        return
    if dialect is DESCRIBED:
        fact = "shows no tools in that form, so the server describes them and reads Hermes's calls"
    else:
        fitting = next((name for name, each in _PARSERS.items() if each is dialect), dialect.name)
        fact = f"writes calls as {fitting} does"
    raise StartupError(
        f"--tool_call_parser {parser} contradicts the chat template, which {fact}. "
        "Leave the flag out, or give the template that it is meant for in --chat_template."
    )
