"""`ayaserver doctor`: can this machine serve, and if not, what to do."""

import json
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ayaserver.checks import Check, libraries, machine
from ayaserver.settings import Settings


def run(settings: Settings) -> int:
    console, checks = Console(), []
    for check in _checks(settings):
        checks.append(check)
        if not settings.json:
            console.print(row(check))  # at once: the last checks are slow
    failed = [check.name for check in checks if not check.ok]
    if settings.json:
        report = {"ok": not failed, "checks": [check._asdict() for check in checks]}
        print(json.dumps(report, indent=2))
    else:
        print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll checks passed.")
    return 1 if failed else 0


def _checks(settings: Settings) -> Iterator[Check]:
    here = machine.this_machine()
    if settings.target and not here.cards:
        yield Check("gpus", True, f"No AMD card here; checking for {settings.target}.")
    else:
        yield machine.check_gpus(here)
    yield machine.check_device_access(here)
    yield machine.check_compiler(settings)
    yield machine.check_triton_cache(settings)
    yield machine.check_shared_memory(here, needed=len(here.cards) > 1)
    for name in libraries.CHECKS:
        yield libraries.run_isolated(name, settings.target)


def row(check: Check, skipped: bool = False) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(width=4)
    grid.add_column(width=14)
    grid.add_column(overflow="fold")
    verdict = Text("ok", "green") if check.ok else Text("FAIL", "bold red")
    grid.add_row(Text("skip", "dim") if skipped else verdict, check.name, Text(check.detail))
    return grid
