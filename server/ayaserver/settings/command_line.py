"""The command line, read by argparse: a command, our flags, and the rest for vLLM's engine."""

import argparse
import os
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from importlib import metadata
from itertools import takewhile
from typing import Any, NamedTuple

from ayaserver.errors import StartupError
from ayaserver.settings import other_servers, vllm_syntax
from ayaserver.settings.fields import COMMANDS, FLAGS, SECTIONS, flags_of
from ayaserver.settings.other_servers import Given, Notify
from ayaserver.settings.sources import NAMES, NEGATIONS, given_as
from ayaserver.settings.spelling import FLAG, name_of
from ayaserver.settings.values import OF_SEVERAL, boolean, clean

_EPILOG = """\
Flags take _ or -. Each is also a variable: AYASERVER_ and its name in capitals.
Turn a switch off with --NAME=false. --config FILE reads flags from YAML. MODEL is a
folder, or OWNER/NAME on the Hub. The command lines of `vllm serve` and of KServe's
Hugging Face server are accepted.

examples:
  ayaserver --model_dir /mnt/models --model_name aya-expanse-8b
  ayaserver serve Qwen/Qwen3-14B --served-model-name qwen --reasoning-parser qwen3
  ayaserver plan --model_dir aya-expanse-32b --gpu mi210 --quantization int8
  ayaserver verify --model_dir aya-expanse-8b --json > report.json
  ayaserver doctor --target gfx90a
  ayaserver quantize --model_dir aya-expanse-32b --quantization nf4 --output_dir aya-nf4
  ayaserver compare --model_dir aya-expanse-8b --quantization fp8 --texts hi.txt tr.txt"""


class CommandLine(NamedTuple):
    command: str
    model: str | None  # as typed, where it is named in vLLM's way
    givens: list[Given]
    others: list[str]  # flags that are not ours, with their values
    other_api_keys: list[Given]  # the values of --api_key after its first


def read_command_line(argv: Sequence[str], notify: Notify) -> CommandLine:
    words = [word for word in map(clean, argv) if word]
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    # argparse would take the value of an unknown flag for a positional argument.
    positional = list(takewhile(lambda word: not FLAG.fullmatch(word), words))
    command = _command(positional)
    words = words[len(positional) :]
    if len(positional) <= 1 and command in SECTIONS["model"]:
        words = vllm_syntax.name_late_model(words)
    words = vllm_syntax.expand(words)
    found, others = _parser(command).parse_known_args(list(respell(words)))
    if found.version:
        print(f"ayaserver {metadata.version('ayaserver')}")
        raise SystemExit(0)

    typed = {name_of(match[1]): match[1] for match in map(FLAG.fullmatch, words) if match}
    givens: list[Given] = []
    # vLLM's name for the model comes last, since it replaces the --model_name that KServe adds.
    for name, texts in sorted(found.flags, key=lambda flag: flag[0] == "served_model_name"):
        givens += _read_flag(command, name, typed[name], texts, notify)
    givens += [Given("model", text, "The model after the command") for text in positional[1:]]
    models = [given.text for given in givens if given.name == "model"]
    if models and any(given.name == "model_id" for given in givens):
        raise StartupError(f"Both {models[-1]!r} and --model_id name a model. Remove one.")
    givens = [
        _place(given) for given in givens if given.name != "model" or given.text == models[-1]
    ]
    keys = dict(found.flags).get("api_key", [])
    # Without a model, a word that was meant as one would become a key.
    if keys[1:] and (command == "batch" or not models):
        raise StartupError(
            f"{typed['api_key']} takes several keys only as in `ayaserver serve MODEL "
            f"{typed['api_key']} KEY KEY`. Give one, or put them in an --api_keys_file."
        )
    other_keys = [Given("api_key", key, typed["api_key"]) for key in keys[1:]]
    model = models[-1] if models else None
    return CommandLine(command, model, givens, list(map(clean, others)), other_keys)


def _place(given: Given) -> Given:
    """vLLM's MODEL is a folder, or else a name on the Hub."""
    if given.name != "model":
        return given
    on_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]+", given.text) and not os.path.exists(given.text)
    return given._replace(name="model_id" if on_hub else "model_dir")


def respell(words: Sequence[str]) -> Iterator[str]:
    """Give our flags the one spelling that argparse knows.

    A value gets a space in front, so that argparse never takes it for a flag.
    """
    for word in words:
        if not (match := FLAG.fullmatch(word)):
            yield f" {word}"
            continue
        flag, value = match.groups()
        is_ours = name_of(flag) in (*NAMES, "model", "h", "help", "version")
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
    usage = f"{command} [MODEL]" if command in SECTIONS["model"] else command
    parser = argparse.ArgumentParser(
        usage=f"ayaserver {f'[{usage}]' if command == 'serve' else usage} [flags]",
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
    for name in {*NAMES, "model"} - listed.keys():
        parser.add_argument(f"--{name}", action=_Record, nargs="*", help=argparse.SUPPRESS)
    return parser


def _command(positional: list[str]) -> str:
    command = positional[0].lower() if positional else "serve"
    if command not in COMMANDS:
        close = get_close_matches(command, COMMANDS, n=1)
        usage = f"Use one of {', '.join(COMMANDS)}, as in `ayaserver serve MODEL`."
        hint = f"Did you mean {close[0]}?" if close else usage
        raise StartupError(f"Unknown command {positional[0]!r}. {hint}")
    if stray := positional[2 if command in SECTIONS["model"] else 1 :]:
        raise StartupError(f"Unexpected {stray[0]!r} after {command}. Give it after its flag.")
    return command


def _read_flag(
    command: str, spelling: str, typed: str, texts: list[str], notify: Notify
) -> Iterator[Given]:
    name = NAMES.get(spelling, spelling)
    flag = FLAGS.get("model_dir" if name == "model" else NEGATIONS.get(name, name))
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
    if texts[1:] and name != "api_key":
        extra = "word" if flag.secret else repr(texts[1])
        raise StartupError(
            f"Unexpected {extra} after {typed}. A command and its model come before the flags, "
            "and a value that holds spaces needs quotes."
        )
    yield given_as(name, texts[0], typed)
