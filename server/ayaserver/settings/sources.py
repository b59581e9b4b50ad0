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
NAMES |= other_servers.OTHER_NAMES

PREFIX = "AYASERVER_"
# Kubernetes sets these for every Service, and a Service is often named after this server.
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP|SCTP)")


def from_variables(environ: Mapping[str, str], notify: Notify) -> Iterator[Given]:
    for variable, text in sorted(environ.items()):
        if not variable.upper().startswith(PREFIX):
            continue
        if _SERVICE_LINK.search(variable) or text.startswith(("tcp://", "udp://", "sctp://")):
            continue
        name = variable[len(PREFIX) :].lower().replace("-", "_")
        name = NAMES.get(name, name)
        if name in other_servers.FOREIGN_FLAGS:
            other_servers.check_foreign_flag(name, variable, text, notify)
        elif name not in NAMES:
            if close := get_close_matches(name, FLAGS, n=1, cutoff=0.8):
                raise StartupError(
                    f"Unknown variable {variable}. Did you mean {PREFIX}{close[0].upper()}?"
                )
            notify(f"{variable} has no effect: there is no flag --{name}.")
        elif text:
            yield given_as(name, text, variable)
        elif name in ("api_key", "api_keys_file"):
            raise StartupError(f"{variable} is empty. Give it a key, or unset it to need none.")


def choose(command: str, layers: list[Iterable[Given]], notify: Notify) -> dict[str, Given]:
    """Pick each setting's value from the last layer that has one."""
    chosen: dict[str, Given] = {}

    def override(name: str, winner: Given) -> None:
        loser = chosen.pop(name, None)
        if loser and (loser.name, loser.text) != (winner.name, winner.text):
            earlier = "An earlier " if loser.source == winner.source else ""
            notify(f"{earlier}{loser.source} has no effect: {winner.source} overrides it.")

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
