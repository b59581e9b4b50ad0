"""The command line, read by argparse: a command, our flags, and the rest for vLLM's engine."""

import argparse
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from importlib import metadata
from itertools import takewhile
from typing import Any

from ayaserver.errors import StartupError
from ayaserver.settings import other_servers
from ayaserver.settings.fields import COMMANDS, FLAGS, SECTIONS, flags_of
from ayaserver.settings.other_servers import Given, Notify
from ayaserver.settings.sources import NAMES, NEGATIONS, given_as
from ayaserver.settings.values import OF_SEVERAL, boolean, clean

# A manifest's `args` often hold a flag and its value in one string, with a space.
FLAG = re.compile(r"(--?[A-Za-z][\w.+-]*)(?:(?:\s*=|\s)\s*(.*))?", re.DOTALL)

_EPILOG = """\
Flags take _ or -. Each is also a variable: AYASERVER_ and its name in capitals.
Turn a switch off with --NAME=false. The flags of KServe's Hugging Face server are
accepted, and with --backend vllm so are vLLM's engine arguments.

examples:
  ayaserver --model_dir /mnt/models --model_name aya-expanse-8b
  ayaserver plan --model_dir aya-expanse-32b --gpu mi210 --quantization int8
  ayaserver doctor --target gfx90a
  ayaserver quantize --model_dir aya-expanse-32b --quantization nf4 --output_dir aya-nf4
  ayaserver compare --model_dir aya-expanse-8b --quantization fp8 --texts hi.txt tr.txt"""


def read_command_line(argv: Sequence[str], notify: Notify) -> tuple[str, list[Given], list[str]]:
    """Return the command, what our flags say, and all other flags with their values."""
    words = [word for word in map(clean, argv) if word]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    # argparse would take the value of an unknown flag for a positional argument.
    positional = list(takewhile(lambda word: not FLAG.fullmatch(word), words))
    command = _command(positional)
    found, others = _parser(command).parse_known_args(list(respell(words[len(positional) :])))
    if found.version:
        print(f"ayaserver {metadata.version('ayaserver')}")
        raise SystemExit(0)

    typed = {name_of(match[1]): match[1] for match in map(FLAG.fullmatch, words) if match}
    givens: list[Given] = []
    # vLLM's name for the model comes last, since it replaces the --model_name that KServe adds.
    for name, texts in sorted(found.flags, key=lambda flag: flag[0] == "served_model_name"):
        givens += _read_flag(command, name, typed[name], texts, notify)
    return command, givens, list(map(clean, others))


def name_of(flag: str) -> str:
    return flag.lstrip("-").lower().replace("-", "_")


def respell(words: Sequence[str]) -> Iterator[str]:
    """Give our flags the one spelling that argparse knows.

    A value gets a space in front, so that argparse never takes it for a flag.
    """
    for word in words:
        if not (match := FLAG.fullmatch(word)):
            yield f" {word}"
            continue
        flag, value = match.groups()
        is_ours = name_of(flag) in (*NAMES, "h", "help", "version")
        flag = f"--{name_of(flag)}" if is_ours else flag
        if value is None:
            yield flag
        elif is_ours or " " in value:  # to argparse, an unknown flag with a space is a value
            yield from (flag, f" {value}")
        else:
            yield f"{flag}={value}"


class _Record(argparse.Action):
    """Keeps every use of a flag, so that the log can name those that a later one overrides."""

    def __call__(self, parser: Any, found: Any, texts: Any, option_string: Any = None) -> None:
        found.flags.append((self.dest, list(map(clean, texts))))


class _Help(argparse.RawDescriptionHelpFormatter):
    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        return str(action.metavar)  # not the "[X ...]" of nargs="*"


def _parser(command: str) -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        usage=f"ayaserver {'[serve]' if command == 'serve' else command} [flags]",
        description=f"commands, each with its own --help:\n{commands}"
        if command == "serve"
        else f"{COMMANDS[command]}.",
        epilog=_EPILOG,
        formatter_class=_Help,
        add_help=False,
        allow_abbrev=False,
    )
    parser.set_defaults(flags=[])
    parser.add_argument("--help", "--h", action="help", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="store_true", help=argparse.SUPPRESS)
    # Each flag takes all words up to the next. A stray one would otherwise go to vLLM.
    groups = {section: parser.add_argument_group(section) for section in SECTIONS}
    listed = flags_of(command)
    for name, flag in listed.items():
        text = f"{flag.help} (default: {flag.default})" if flag.default else flag.help
        value = "" if flag.read is boolean else "X"
        groups[flag.section].add_argument(
            f"--{name}", action=_Record, nargs="*", metavar=value, help=text
        )
    for name in NAMES.keys() - listed.keys():
        parser.add_argument(f"--{name}", action=_Record, nargs="*", help=argparse.SUPPRESS)
    return parser


def _command(positional: list[str]) -> str:
    command = positional[0].lower() if positional else "serve"
    if command not in COMMANDS:
        close = get_close_matches(command, COMMANDS, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(COMMANDS)}."
        raise StartupError(f"Unknown command {positional[0]!r}. {hint}")
    if positional[1:]:
        raise StartupError(
            f"Unexpected {positional[1]!r} after {command}. Every value follows a flag, as in "
            "--model_dir FOLDER or --model_id NAME."
        )
    return command


def _read_flag(
    command: str, spelling: str, typed: str, texts: list[str], notify: Notify
) -> Iterator[Given]:
    name = NAMES[spelling]
    flag = FLAGS.get(NEGATIONS.get(name, name))
    commands = SECTIONS[flag.section if flag else "KServe"]
    if command not in commands:
        raise StartupError(f"{typed} is a flag of {' and '.join(commands)}, not of {command}.")
    if not flag:
        other_servers.check_foreign_flag(name, typed, " ".join(texts), notify)
        return
    if spelling == "served_model_name" and texts[1:]:
        yield Given("model_aliases", "\n".join(texts[1:]), typed)
        texts = texts[:1]
    if not texts and (flag.read is boolean or name == "reasoning_parser"):
        texts = ["true"]
    if flag.read in OF_SEVERAL:
        texts = ["\n".join(texts)]
    if not texts or not texts[0]:
        raise StartupError(f"{typed} needs a value: {flag.help}.")
    if texts[1:]:
        extra = "word" if flag.secret else repr(texts[1])
        raise StartupError(
            f"Unexpected {extra} after {typed}. A command comes before the flags, and a value "
            "that holds spaces needs quotes."
        )
    yield given_as(name, texts[0], typed)
