"""The names of settings, what AYASERVER_ variables say of them, and which source wins."""

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from ayaserver.errors import StartupError
from ayaserver.settings import other_servers
from ayaserver.settings.fields import FLAGS, flags_of
from ayaserver.settings.other_servers import Given, Notify
from ayaserver.settings.values import boolean

NEGATIONS = {f"no_{name}": name for name, flag in FLAGS.items() if flag.read is boolean}
# Every name that a flag or a variable may have, and the one that it stands for.
NAMES = {name: name for name in (*FLAGS, *NEGATIONS, *other_servers.FOREIGN_FLAGS)}
NAMES |= {f"no_{name}": f"no_{name}" for name in other_servers.FOREIGN_FLAGS}
NAMES |= other_servers.OTHER_NAMES

PREFIX = "AYASERVER_"
# Kubernetes sets these for every Service, and a Service is often named after this server.
_SERVICE_LINK = re.compile(
    r"\w+(_SERVICE_(HOST|PORT\w*)=|_PORT_\d+_(TCP|UDP|SCTP)\w*=|_PORT=(tcp|udp|sctp)://)"
)
# A slip in a variable about these would leave the server open, so it gets more than a notice.
_PROTECTS = re.compile(r"key|token(?!s|izer)|auth|secret|passw|bearer|ssl|tls|cert|allow")
_LIKE_A_KEY = re.compile(
    r"(AYA_?(SERVER)?|VLLM)_*(SERVER_)?((API|AUTH|ACCESS)_?)?(KEY|TOKEN|SECRET|PASSWORD)S?(_FILE)?"
)


def from_variables(environ: Mapping[str, str], notify: Notify) -> Iterator[Given]:
    for variable, text in sorted(environ.items()):
        if not variable.upper().startswith(PREFIX):
            continue
        if _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        name = variable[len(PREFIX) :].lower().replace("-", "_")
        name = NAMES.get(name, name)
        if name not in NAMES:
            _check_unknown(variable, name, notify)
        elif not text and name in ("api_key", "api_keys_file"):
            raise _empty_key(variable)
        elif text and name.removeprefix("no_") in other_servers.FOREIGN_FLAGS:
            other_servers.check_foreign_flag(name, variable, text, notify)
        elif text:
            yield given_as(name, text, variable)


def _check_unknown(variable: str, name: str, notify: Notify) -> None:
    close = get_close_matches(name, FLAGS, n=1, cutoff=0.8)
    if name in ("model", "config"):
        raise StartupError(f"Unknown variable {variable}. Give --{name} on the command line.")
    if _LIKE_A_KEY.fullmatch(PREFIX + name.upper()) and close != ["api_keys_file"]:
        close = ["api_key"]
    if close or _PROTECTS.search(name):
        hint = f"Did you mean {PREFIX}{close[0].upper()}?" if close else "See `ayaserver --help`."
        raise StartupError(f"Unknown variable {variable}. {hint}")
    notify(f"{variable} has no effect: there is no flag --{name}.")


def refuse_intended_key(environ: Mapping[str, str]) -> None:
    """For a server that has no key: stop if a variable shows that it was meant to have one."""
    if "VLLM_API_KEY" in environ:
        raise _empty_key("VLLM_API_KEY")
    for variable in environ:
        if _LIKE_A_KEY.fullmatch(variable.upper().replace("-", "_")):
            raise StartupError(
                f"{variable} is not read, so the server would need no key. Rename it to "
                f"{PREFIX}API_KEY, or unset it."
            )


def _empty_key(variable: str) -> StartupError:
    return StartupError(f"{variable} is empty. Give it a key, or unset it to need none.")


def choose(command: str, layers: list[Iterable[Given]], notify: Notify) -> dict[str, Given]:
    """Pick each setting's value from the last layer that has one."""
    chosen: dict[str, Given] = {}

    def override(name: str, winner: Given) -> None:
        loser = chosen.pop(name, None)
        if loser and (loser.name, loser.text) != (winner.name, winner.text):
            source = loser.source
            if source == winner.source:
                source = f"An earlier {source}, typed or in --config,"
            notify(f"{source} has no effect: {winner.source} overrides it.")

    for layer in layers:
        # A pod's variables are meant for `serve`, and must not stop `doctor` from running there.
        givens = [given for given in layer if given.name in flags_of(command)]
        # KServe's runtimes always pass --model_dir, so within a layer --model_id wins.
        for given in sorted(givens, key=lambda given: given.name == "model_id"):
            override(given.name, given)
            if given.name in ("model_dir", "model_id"):
                override("model_id" if given.name == "model_dir" else "model_dir", given)
            chosen[given.name] = given
    return chosen


def read(given: Given) -> Any:
    flag = FLAGS[given.name]
    try:
        return flag.read(given.text)
    except ValueError as expected:
        shown = "" if flag.secret else f" is {given.text!r}, but"
        raise StartupError(f"{given.source}{shown} must be {expected}.") from None


def given_as(name: str, text: str, source: str) -> Given:
    if switch := NEGATIONS.get(name):
        return Given(switch, str(not read(Given(switch, text, source))), source)
    return Given(name, text, source)
