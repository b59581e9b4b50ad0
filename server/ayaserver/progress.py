"""How far a command has come: a bar on a terminal, and in a log a line for each tenth."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import Progress

from ayaserver.logs import event
from ayaserver.settings import Settings


@contextmanager
def progress(
    title: str, total: int, unit: str, settings: Settings
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how many more units are done."""
    console = Console(stderr=True)
    as_bar = console.is_terminal and settings.log_format == "text"
    bar, done = Progress(console=console, disable=not as_bar), 0
    task = bar.add_task(title, total=total)

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, done + count
        bar.advance(task, count)
        if not as_bar and done * 10 // total > before * 10 // total:
            event(title.lower(), **{f"{unit}_done": done, unit: total})

    with bar if as_bar else nullcontext():
        yield advance
