"""`ayaserver verify`: does this node serve this model rightly, and how fast."""

import asyncio
import json
from dataclasses import replace

from rich.console import Console

from ayaserver.checks import Check
from ayaserver.commands.doctor import row
from ayaserver.errors import StartupError
from ayaserver.settings import Settings
from ayaserver.verifying.report import Report, without_names
from ayaserver.verifying.run import verify


def run(settings: Settings) -> int:
    report = asyncio.run(verify(settings))
    if settings.json:
        public = [
            each if each.ok else each._replace(detail=without_names(each.detail, settings))
            for each in report.checks
        ]
        print(json.dumps(replace(report, checks=public).as_json(), indent=2))
    else:
        _show(report)
    if failed := [check for check in report.checks if not check.ok]:
        names = ", ".join(check.name for check in failed)
        raise StartupError(f"This node is not verified. Failed: {names}. {failed[0].detail}")
    return 0


def _show(report: Report) -> None:
    console = Console()
    for check in report.checks:
        console.print(row(check))
    for name, reason in report.skipped.items():
        console.print(row(Check(name, True, reason), skipped=True))
    if report.left_out:
        print(f"\nIt runs more slowly, without: {'; '.join(report.left_out)}.")
    if report.ok and report.skipped:
        unchecked = ", ".join(report.skipped)
        print(f"\nThis node passed the checks that apply. Not checked: {unchecked}.")
    elif report.ok:
        print("\nThis node is verified for this model and these flags.")
    else:
        print("\nThis node is not verified. To report a bug, attach the output of --json.")
